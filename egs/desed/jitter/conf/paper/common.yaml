# JiTTER as its paper means it; conf/authors has the code's quirks. Each phase is 15 epochs of the weak set.
include: ../../../../conf/jitter/paper
valid_pattern: ^Y  # the real clips of dev
