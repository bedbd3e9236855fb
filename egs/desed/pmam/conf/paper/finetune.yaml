batch: [train_strong=4, train_synthetic=2, train_weak=6, train_unlabelled=6]
max_steps: 7890
lr: 2.0e-4
context_lr: 1.5e-4
branch_lr: 1.5e-4
projection_lr: 1.5e-4
encoder_lr: 7.5e-6
decay_to: 0.2231  # exp(-1.5)
