include: [../../../../conf/diffsed/small, ../../../../conf/yamnet.yaml, both_tasks.yaml]
