include: [../../../../conf/jitter/small, ../../../../conf/yamnet.yaml]
batch: [train=15]
