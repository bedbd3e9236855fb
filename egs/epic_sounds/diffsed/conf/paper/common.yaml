# DiffSED as published.
include: ../../../../conf/diffsed/paper
front_end: epic
sample_rate: 24000
window_seconds: 2
hop_seconds: 0.005
frame_seconds: 0.08
tasks: recognition
batch: ["train:segments=128"]
select_by: top1
