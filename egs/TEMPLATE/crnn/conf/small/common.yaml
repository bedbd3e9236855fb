include: [../../../../conf/crnn/small, ../../../../conf/fitted.yaml]
mixup_rate: 0
