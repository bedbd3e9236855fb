include: ../../../../conf/jitter/paper
batch: [train=12]
