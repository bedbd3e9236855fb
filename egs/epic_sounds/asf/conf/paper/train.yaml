max_steps: 12660  # about 30 epochs
validations: 15
objectives: recognition
augmentations: spec_augment

optimiser: sgd
lr: 1.0e-3
encoder_lr: 1.0e-3
weight_decay: 1.0e-4
clip_norm: 0
decay_shape: step
decay_from: 0.8333  # epoch 25
decay_to: 0.1
