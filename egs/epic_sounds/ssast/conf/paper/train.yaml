optimiser: adamw
lr: 1.0e-4
encoder_lr: 1.0e-4
warmup: 0.0667  # two epochs
warmup_from: 0.01
decay_from: 0.3333  # epoch 10
decay_to: 0.05
final_from: 0.6667  # epoch 20
final_to: 0.01
