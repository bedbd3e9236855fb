init: pretrain
batch: [train=12]
max_steps: 5910
lr: 2.0e-4
context_lr: 0
encoder_lr: 0
decay_from: 0.6667
decay_to: 0.3679  # exp(-1)

ema: 0.999
select_from: [student, teacher]
pooled_weight: 0.5
tagging_weight: 2
consistency: 2
consistency_shape: linear
consistency_ramp: 0.5333
