# The network and schedule that JiTTER used on DESED.
method: JiTTER
sample_rate: 32000
window_seconds: 10
hop_seconds: 0.01
frame_seconds: 0.01
front_end: passt
encoder: passt
pretrained: public  # or the path of passt-s-f128-p16-s10-ap.476-swa.pt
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

weight_decay: 1.0e-4
clip_norm: 20
decay_shape: gaussian
validations: 15
select_by: psds1
