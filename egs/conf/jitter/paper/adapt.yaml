include: mean_teacher.yaml
init: pretrain
max_steps: 5910
lr: 2.0e-4
context_lr: 0
encoder_lr: 0
decay_from: 0.6667
consistency: 2
consistency_shape: linear
consistency_ramp: 0.5333
local_hop_seconds: 0  # the authors validate with sliding windows in the last phase only
