include: [../../../../TEMPLATE/jitter/conf/small, scale.yaml]
encoder_dropout: 0.3
