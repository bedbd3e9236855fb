# The CP-JKU system of DCASE 2024, on DESED alone.
include: ../../../../conf/diffsed/small/aids.yaml  # they wait for --decoder diffsed
method: CP-JKU
encoder: atst_frame
window_seconds: 10
frame_seconds: 0.064
downsampling: average
branch: crnn
front_end: dcase2024
hop_seconds: 0.016
conv_channels: 16
context_gating: true
norm_eps: 1.0e-3
branch_width: 256
context: gru
context_layers: 2
width: 512  # 256 in each direction
frame_head: attention
decoder: none

mixup_rate: 0.5
mixup_beta: [0.2, 0.2]
clip_norm: 0
warmup_from: 0
ema: 0.999
select_from: [student, teacher]
select_by: psds1
valid_pattern: ^Y  # the real clips of dev
