# DiffSED as published.
method: DiffSED
sample_rate: 24000
window_seconds: 2
hop_seconds: 0.005
frame_seconds: 0.08
front_end: epic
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
signal_scale: 0.4

batch: ["train:segments=128"]
select_by: top1
tasks: recognition
