include: [../../../../conf/diffsed/small, ../../../../conf/yamnet.yaml]
batch: [train=15]
