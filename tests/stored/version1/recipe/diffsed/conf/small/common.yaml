# DiffSED, sized for two CPU cores.
method: DiffSED
sample_rate: 16000
window_seconds: 2.56
hop_seconds: 0.04
frame_seconds: 0.08
front_end: plain
remove_background: false
encoder: conv
conv_channels: 16
encoder_dropout: 0.1
context: relative
context_layers: 1
width: 128
decoder: diffsed
decoder_layers: 3
num_queries: 20

# Aids to convergence, which the paper does not have.
span_guided: true
frame_head: linear
match_repeats: 3
quality_targets: true
pure_noise_rate: 0.5
set_weight: 0.1

shift_seconds: 3
warp: 0.03
filter_gain: 0.2

batch: [train=16]
optimiser: muon
weight_decay: 0.05
clip_norm: 1
warmup: 0.05
decay_from: 0.05
pooled_weight: 0.1
tagging_weight: 0.1
tag_strong_clips: true
select_by: [psds1, event_f1]
checkpoint_steps: 200
log_steps: 100
