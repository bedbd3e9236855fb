include: ../../../../conf/jitter/paper
