init: warmup
init_parts: encoder
pretext: pmam
mask_seconds: 0.16
mask_rate: 0.8
batch: [train_strong=4, train_weak=4, train_unlabelled=7]
max_steps: 120
lr: 2.0e-3
context_lr: 2.0e-3
encoder_lr: 5.0e-4
validations: 1
