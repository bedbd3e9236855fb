# One round of pretraining.
pretext: pmam
prototypes: 30
prototype_frames: 60000  # not published
mask_seconds: 0.1
mask_rate: 0.8
batch: [train_strong=6, train_weak=6, train_unlabelled=12]
mixup_rate: 0.5

max_steps: 7890  # 30 epochs of the weak set
lr: 2.0e-4
context_lr: 1.5e-4
branch_lr: 1.5e-4
projection_lr: 1.5e-4
encoder_lr: 5.0e-6
lora_rank: 8
encoder_weight_decay: 1
warmup: 0
decay_from: 0.3333
decay_to: 0.2231  # exp(-1.5)
validations: 30
