# JiTTER as published. Each phase is 15 epochs of the weak set.
include: ../../../../conf/jitter/paper
valid_pattern: ^Y  # the real clips of dev
