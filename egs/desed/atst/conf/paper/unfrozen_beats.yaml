include: unfrozen.yaml
batch: [train_strong=133, train_synthetic=11, train_weak=108, train_unlabelled=108]
accumulate: 36
consistency_ramp: 0.082
max_steps: 3300
lr: 5.0e-4
context_lr: 5.0e-4
branch_lr: 5.0e-5
encoder_layer_scale: 1
warmup: 0.082
decay_from: 0.082
