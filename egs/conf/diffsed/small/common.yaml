# DiffSED, sized for two CPU cores.
include: [../../jitter/small/common.yaml, aids.yaml]
method: DiffSED
context_layers: 1
batch: [train=13, train_weak=2]
