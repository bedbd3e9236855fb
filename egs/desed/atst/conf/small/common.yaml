# YAMNet takes the transformer's place, and the small encoder the CNN's.
include:
  - ../../../../conf/jitter/small/common.yaml
  - ../../../../conf/yamnet.yaml
  - ../../../../conf/diffsed/small/aids.yaml  # they wait for --decoder diffsed
method: CP-JKU
encoder: yamnet
branch: conv
front_end: plain
encoder_dropout: 0.2
context: gru
frame_head: attention
decoder: none

batch: [train_strong=4, train_synthetic=6, train_weak=3, train_unlabelled=2]
ema: 0.99
select_from: teacher
validations: 1
