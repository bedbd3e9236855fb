# DiffSED as published. docs/diffsed.md says how we read what its text leaves open.
method: DiffSED
sample_rate: 44100
window_seconds: 10
hop_seconds: 0.02
frame_seconds: 0.3125
front_end: sedt
encoder: resnet50
pretrained: public
context: transformer
context_layers: 3
width: 256
heads: 8
feed_forward: 2048
dropout: 0.1
frame_head: none
decoder: diffsed
decoder_layers: 3
num_queries: 30
learned_queries: true
signal_scale: 0.4

batch: [train=48, train_weak=16]
select_by: tagging_f1
