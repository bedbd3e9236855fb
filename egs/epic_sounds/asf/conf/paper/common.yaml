# Auditory SlowFast as published for EPIC-Sounds, from VGG-Sound's weights.
method: ASF
tasks: recognition
sample_rate: 24000
window_seconds: 2
hop_seconds: 0.005
front_end: asf
encoder: asf
pretrained: public
encoder_dropout: 0.5
context: identity
frame_head: none

batch: ["train:segments=128"]
select_by: top1
