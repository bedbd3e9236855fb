# A frozen YAMNet beside the mels. It knows the sounds, so the other parts can be smaller.
front_end: [plain, yamnet]
yamnet_layers: [6, 8, 10]
conv_channels: 8
encoder_dropout: 0.3
context_layers: 1
