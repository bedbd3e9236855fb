max_steps: 25000
validations: 40
lr: 1.0e-3
encoder_lr: 1.0e-3
context_lr: 1.0e-3
weight_decay: 0
clip_norm: 0
warmup: 0.25
warmup_shape: exponential

mixup_rate: 0.5
mixup_beta: [0.2, 0.2]
pooled_weight: 1
ema: 0.999
consistency: 2
consistency_shape: exponential
consistency_ramp: 0.25
