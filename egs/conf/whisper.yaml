# A frozen whisper-tiny beside the mels. Its states are computed once, and cached.
front_end: whisper
whisper_layers: [1, 2]
encoder_dropout: 0.2
