max_steps: 500
encoder_lr: 0
validations: 5
