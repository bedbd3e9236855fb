include: ../../../../urbansed/jitter/conf/paper
