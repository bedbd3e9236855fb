# The DCASE 2023 Task 4 baseline, with real strong labels.
include: ../../../../conf/crnn/paper
batch: [train_strong=6, train_synthetic=6, train_weak=12, train_unlabelled=24]
valid_pattern: ^Y  # the real clips of dev
