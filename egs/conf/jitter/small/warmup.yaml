# Not in the paper. The encoder learns from the labels first, since pretraining freezes it.
context: none
max_steps: 500
lr: 5.0e-3
context_lr: 0
encoder_lr: 5.0e-3
validations: 1
