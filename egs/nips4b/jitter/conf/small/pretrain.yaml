batch: [train=7, train_unlabelled=1]
block_seconds: 0.04
frame_block_seconds: 0.16
