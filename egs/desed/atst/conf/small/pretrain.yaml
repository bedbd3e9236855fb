# It is off until --pretrain.max_steps gives it steps.
include: ../../../../conf/jitter/small/pretrain.yaml
init: ""
max_steps: 0
