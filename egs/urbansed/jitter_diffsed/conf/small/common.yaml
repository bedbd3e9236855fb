include: [../../../../conf/jitter_diffsed/small, ../../../jitter/conf/small]
method: JiTTER-DiffSED
