init: adapt
batch: [train_strong=2, train_synthetic=3, train_weak=1, train_unlabelled=1]
max_steps: 50
consistency: 1
lr: 2.0e-4
context_lr: 1.0e-4
encoder_lr: 1.0e-4
encoder_layer_scale: 0.5
