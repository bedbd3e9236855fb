include: [../../../../TEMPLATE/jitter/conf/small, scale.yaml]
