# The DCASE 2023 Task 4 baseline.
method: CRNN
sample_rate: 16000
window_seconds: 10
hop_seconds: 0.016
frame_seconds: 0.064
front_end: dcase2023
encoder: crnn
conv_channels: 16
norm_eps: 1.0e-3
encoder_dropout: 0.5
context: gru
context_layers: 2
width: 256
dropout: 0.5
frame_head: attention

batch: [train=24, train_weak=12, train_unlabelled=12]
select_by: [intersection_f1, tagging_f1]
