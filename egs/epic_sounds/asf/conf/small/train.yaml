# The optimiser and the schedule of the other small presets.
max_steps: 1000
validations: 4
optimiser: muon
lr: 2.0e-3
encoder_lr: 2.0e-3
weight_decay: 0.3
clip_norm: 1
warmup: 0.05
decay_shape: cosine
decay_from: 0.05
decay_to: 0.02
final_from: 1
checkpoint_steps: 200
log_steps: 100

spec_mask_bands: 14  # there are half as many
