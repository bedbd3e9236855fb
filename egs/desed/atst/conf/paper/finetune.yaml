include: unfrozen.yaml
init: adapt
