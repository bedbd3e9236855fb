include: ../../../../conf/jitter_diffsed/paper
tasks: [detection, recognition]
batch: [train=9, "train:segments=3"]
select_by: [detection_map, top1]
validations: 5  # dev has hours of audio
