init: adapt
batch: [train_strong=3, train_synthetic=1, train_weak=4, train_unlabelled=4]
max_steps: 11820  # 30 epochs of the weak set
lr: 1.0e-4
context_lr: 1.0e-4
encoder_lr: 5.0e-6
encoder_top_scale: 2
warmup: 0.0333
decay_from: 0.5
decay_to: 0.3679  # exp(-1)
validations: 30

mixup_rate: 0.5
mixup_beta: [10, 0.5]
ema: 0.999
select_from: [student, teacher]
pooled_weight: 0.5
tagging_weight: 2
consistency: 40
consistency_shape: sigmoid
consistency_ramp: 0.5
teacher_hop_seconds: 0.49
