include: ../paper/unfrozen_beats.yaml
