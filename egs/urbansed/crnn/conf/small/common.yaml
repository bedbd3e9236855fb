include: [../../../../conf/crnn/small, ../../../../conf/yamnet.yaml]
batch: [train=15]
