include:
  - ../../../../conf/jitter_diffsed/small
  - ../../../../conf/yamnet.yaml
  - ../../../diffsed/conf/small/both_tasks.yaml
