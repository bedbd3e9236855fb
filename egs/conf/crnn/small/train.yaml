include: ../../diffsed/small/train.yaml
consistency: 1
