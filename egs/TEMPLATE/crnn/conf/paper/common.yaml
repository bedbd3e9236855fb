include: ../../../../conf/crnn/paper
