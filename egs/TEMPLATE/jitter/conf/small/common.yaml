include: [../../../../conf/jitter/small, ../../../../conf/fitted.yaml]
frame_head: gated
mixup_rate: 0
