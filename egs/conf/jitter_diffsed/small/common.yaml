# JiTTER-DiffSED, sized for two CPU cores.
include: [../../jitter/small, ../../diffsed/small/aids.yaml]
method: JiTTER-DiffSED
context_layers: 1
