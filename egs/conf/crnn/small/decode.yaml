include: ../../jitter/small/decode.yaml
