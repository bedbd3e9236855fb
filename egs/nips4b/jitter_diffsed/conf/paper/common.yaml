include: ../../../../urbansed/jitter_diffsed/conf/paper
num_queries: 50
