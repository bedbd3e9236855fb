# What the code of JiTTER and of MAT-SED share.
valid_set: validation  # the reported set selects the checkpoints, and the results say so
valid_pattern: ""
clip_norm: 0  # they clip before the gradients are computed
halve_uncovered: true
