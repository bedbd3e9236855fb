include: ../../diffsed/small/decode.yaml
output: fused
temperature: 1
weak_masking: false
median_seconds: 0.24
