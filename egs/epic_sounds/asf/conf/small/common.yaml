# Auditory SlowFast, sized for two CPU cores.
include: [../paper, ../../../../conf/yamnet.yaml]
sample_rate: 16000
hop_seconds: 0.01
level: sustained
encoder_dropout: 0.5
asf_channels: 16
asf_blocks: [1, 1, 1, 1]

batch: ["train:segments=16"]
