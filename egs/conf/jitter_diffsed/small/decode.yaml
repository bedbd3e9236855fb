include: ../../diffsed/small/decode.yaml
output: fused
