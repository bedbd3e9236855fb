include: ../../../../conf/jitter_diffsed/small
tasks: [detection, recognition]
batch: [train=12, "train:segments=4"]
select_by: [detection_map, top1]
