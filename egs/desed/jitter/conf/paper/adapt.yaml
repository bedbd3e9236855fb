batch: [train_strong=3, train_synthetic=1, train_weak=4, train_unlabelled=4]
