include: ../../../../urbansed/jitter/conf/paper
tasks: [detection, recognition]
