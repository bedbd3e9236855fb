init: adapt
batch: [train=8]
max_steps: 11835
lr: 1.0e-4
context_lr: 1.0e-4
encoder_lr: 5.0e-6
encoder_top_scale: 2
warmup: 0.0667
decay_from: 0.9333
decay_to: 0.3679  # exp(-1)

ema: 0.999
select_from: [student, teacher]
pooled_weight: 0.5
tagging_weight: 2
consistency: 40
consistency_shape: sigmoid
consistency_ramp: 0.8667
teacher_hop_seconds: 0.49
