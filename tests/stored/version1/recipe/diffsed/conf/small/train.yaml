max_steps: 1000
lr: 4.0e-3
context_lr: 2.0e-3
encoder_lr: 4.0e-3
validations: 4
ema: 0.99
select_from: teacher
