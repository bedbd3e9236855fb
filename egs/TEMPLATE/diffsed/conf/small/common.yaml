include: [../../../../conf/diffsed/small, ../../../../conf/fitted.yaml]
frame_head: gated
batch: [train=7, train_weak=1]
