# DiffSED at its published size, trained for both tasks. The paper has no such run.
method: DiffSED
sample_rate: 24000
window_seconds: 10
hop_seconds: 0.01
frame_seconds: 0.16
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

batch: [train=64, "train:segments=64"]
select_by: [detection_map, top1]
tasks: [detection, recognition]
