init: pretrain
max_steps: 100
lr: 3.0e-3
context_lr: 0
encoder_lr: 0
validations: 1
