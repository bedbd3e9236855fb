include: ../../../../conf/crnn/paper
batch: [train=48]
