include: [../../../../conf/jitter_diffsed/paper, ../../../jitter/conf/paper]
