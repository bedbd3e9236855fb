# DiffSED at its published size, trained for both tasks. The paper has no such run.
include: ../paper
window_seconds: 10
hop_seconds: 0.01
frame_seconds: 0.16
tasks: [detection, recognition]
batch: [train=64, "train:segments=64"]
select_by: [detection_map, top1]
