init: pretrain
batch: [train_strong=3, train_synthetic=1, train_weak=4, train_unlabelled=4]
max_steps: 5910  # 15 epochs of the weak set
lr: 2.0e-4
context_lr: 0
encoder_lr: 0
decay_from: 0.6667
decay_to: 0.3679  # exp(-1)

mixup_rate: 0.5
mixup_beta: [10, 0.5]
ema: 0.999
select_from: [student, teacher]
pooled_weight: 0.5
tagging_weight: 2
consistency: 2
consistency_shape: linear
consistency_ramp: 0.5333
