init: pretrain
max_steps: 60
lr: 1.0e-2
context_lr: 0
encoder_lr: 0
validations: 1
