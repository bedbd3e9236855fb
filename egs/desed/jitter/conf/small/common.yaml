include: [../../../../conf/jitter/small, ../../../../conf/whisper.yaml]
batch: [train_strong=4, train_synthetic=6, train_weak=3, train_unlabelled=3]
