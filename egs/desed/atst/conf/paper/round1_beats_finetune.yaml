include: unfrozen_beats.yaml
encoder: beats
init: round1_beats_adapt
