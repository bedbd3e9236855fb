include: ../../../../conf/diffsed/small/decode.yaml
