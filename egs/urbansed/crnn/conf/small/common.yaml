include: ../../../../conf/crnn/small
batch: [train=16]
