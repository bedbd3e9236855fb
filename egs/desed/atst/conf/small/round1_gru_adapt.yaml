max_steps: 350
lr: 4.0e-3
context_lr: 2.0e-3
encoder_lr: 0
