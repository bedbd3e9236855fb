include: [../../../../conf/diffsed/small/decode.yaml, ../../../../conf/jitter/small/decode.yaml]
