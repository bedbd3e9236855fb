include: unfrozen.yaml
encoder: atst_frame
init: round1_atst_adapt
