include: [../../../../conf/diffsed/small, ../../../../conf/whisper.yaml]
batch: [train=16]
