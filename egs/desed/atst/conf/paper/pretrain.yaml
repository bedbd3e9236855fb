# JiTTER's pretraining, which the authors do not have. --pretrain.max_steps 1000 turns it on.
max_steps: 0
pretext: shuffle
block_seconds: 0.064
frame_block_seconds: 0.512
batch: [train_strong=4, train_weak=4, train_unlabelled=16]
lr: 5.0e-4
context_lr: 5.0e-4
encoder_lr: 0
mixup_rate: 0
