pretext: mask
mask_seconds: 0.1
mask_rate: 0.75

batch: [train_strong=4, train_weak=4, train_unlabelled=16]
max_steps: 5910  # 15 epochs of the weak set
lr: 1.0e-4
context_lr: 1.0e-4
encoder_lr: 0
warmup: 0.0667
decay_from: 0.6667
decay_to: 0.6065  # exp(-0.5)
