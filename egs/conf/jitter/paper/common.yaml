# The network and schedule that JiTTER used on DESED.
method: JiTTER
encoder: passt  # with its own front end, at 32 kHz
pretrained: public  # or the path of passt-s-f128-p16-s10-ap.476-swa.pt
window_seconds: 10
frame_seconds: 0.01
local_seconds: 5.12
context: relative
context_layers: 3
width: 768
heads: 12
feed_forward: 768

shift_seconds: 0.9
warp: 0.03
filter_gain: 0.6
band_jitter: true
mixup_rate: 0.5
mixup_beta: [10, 0.5]

weight_decay: 1.0e-4
clip_norm: 20
decay_shape: gaussian
validations: 15
select_by: psds1
batch: [train=8, train_weak=2, train_unlabelled=2]
