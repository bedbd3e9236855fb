include: ../../../jitter/conf/small/decode.yaml
