include: [../../../../conf/jitter_diffsed/small, ../../../../conf/yamnet.yaml]
batch: [train=15]
