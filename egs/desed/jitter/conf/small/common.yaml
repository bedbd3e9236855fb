include: [../../../../conf/jitter/small, ../../../../conf/yamnet.yaml]
batch: [train_strong=4, train_synthetic=6, train_weak=3, train_unlabelled=2]
encoder_dropout: 0.2
