max_steps: 150
encoder_lr: 0
