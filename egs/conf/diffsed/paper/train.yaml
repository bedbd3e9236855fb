max_steps: 37500
validations: 40
restarts: 3
lr: 1.0e-4
encoder_lr: 1.0e-4
context_lr: 1.0e-4
weight_decay: 1.0e-2
clip_norm: 0.1
decay_shape: step
decay_from: 0.4
decay_to: 0.1

set_weight: 1
no_event_weight: 0.1
tagging_weight: 1
tag_strong_clips: true
