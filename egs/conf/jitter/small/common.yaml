# JiTTER, sized for two CPU cores.
method: JiTTER
sample_rate: 16000
window_seconds: 10
hop_seconds: 0.04
frame_seconds: 0.08
level: sustained
front_end: plain
remove_background: false
encoder: conv
conv_channels: 16
encoder_dropout: 0.1
context: relative
context_layers: 2
width: 128

shift_seconds: 3
warp: 0.03
filter_gain: 0.2
mixup_beta: [1, 1]  # where `new` turns mixup on

batch: [train=11, train_weak=2, train_unlabelled=2]
noise_clips: 1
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
