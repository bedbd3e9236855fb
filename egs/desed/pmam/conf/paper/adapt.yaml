batch: [train_strong=4, train_synthetic=2, train_weak=6, train_unlabelled=6]
max_steps: 3945  # 15 epochs of the weak set
branch_lr: 0
projection_lr: 0
