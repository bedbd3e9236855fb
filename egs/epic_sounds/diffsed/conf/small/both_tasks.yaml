tasks: [detection, recognition]
batch: [train=9, "train:segments=6"]
select_by: [detection_map, top1]
tagging_weight: 0.3  # the tags are what names a segment
conv_channels: 4
encoder_dropout: 0.5
weight_decay: 0.3
