include: ../../../../urbansed/jitter_diffsed/conf/paper
tasks: [detection, recognition]
