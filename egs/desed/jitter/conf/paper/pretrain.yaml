batch: [train_strong=4, train_weak=4, train_unlabelled=16]
