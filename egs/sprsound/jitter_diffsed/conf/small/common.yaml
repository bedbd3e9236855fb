include: [../../../../TEMPLATE/jitter_diffsed/conf/small, ../../../jitter/conf/small/scale.yaml]
