include: [../../../../conf/jitter/small, ../../../../conf/whisper.yaml]
batch: [train=16]
