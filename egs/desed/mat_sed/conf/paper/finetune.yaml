batch: [train_strong=3, train_synthetic=1, train_weak=4, train_unlabelled=4]
max_steps: 11820  # 30 epochs of the weak set
warmup: 0.0333
decay_from: 0.5
validations: 30
consistency_ramp: 0.5
