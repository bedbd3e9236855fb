# The authors' stage 2, in both rounds, with ATST-Frame's batch and rates.
# Real and synthetic clips weigh 1 and 1/12.
batch: [train_strong=74, train_synthetic=6, train_weak=72, train_unlabelled=72]
accumulate: 8
objectives: [auto, frames=1.083, pooled=1.083]
pooled_weight: 0.46  # 0.5 / 1.083
consistency: 60
consistency_ramp: 0.055
dropout: 0.5
encoder_dropout: 0.5
filter_gain: 0.1
time_mask_seconds: 1
warp: 0.03

max_steps: 4900  # 250 epochs
validations: 50
lr: 1.0e-4
context_lr: 1.0e-4
branch_lr: 1.0e-5
encoder_lr: 1.0e-4
encoder_layer_scale: 0.5
weight_decay: 1.0e-3
warmup: 0.055  # 270 steps
decay_from: 0.055
