max_steps: 1500
lr: 2.0e-3
context_lr: 1.0e-3
encoder_lr: 2.0e-3
ema: 0.99
select_from: teacher
consistency: 1
