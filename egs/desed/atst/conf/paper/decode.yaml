include: ../../../../conf/diffsed/small/decode.yaml
output: frames
threshold: 0.5
median_seconds: 0.448
tune: [thresholds, boxes]  # cSEBB
