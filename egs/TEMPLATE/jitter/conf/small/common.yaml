include: ../../../../conf/jitter/small
