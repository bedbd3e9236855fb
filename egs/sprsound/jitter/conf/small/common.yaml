include: [../../../../TEMPLATE/jitter/conf/small, scale.yaml]
method: JiTTER
