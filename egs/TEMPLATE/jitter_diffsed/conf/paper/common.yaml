include: ../../../../conf/jitter_diffsed/paper
