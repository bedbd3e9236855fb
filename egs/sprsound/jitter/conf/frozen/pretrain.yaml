max_steps: 2000
batch: [train=1, train_unlabelled=7]
