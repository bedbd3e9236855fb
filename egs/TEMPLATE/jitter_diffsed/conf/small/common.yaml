include: [../../../../conf/jitter_diffsed/small, ../../../../conf/fitted.yaml]
frame_head: gated
