# CRNN-CWin with a transformer in the GRU's place. The published sizes are unknown.
include: ../../../crnn/conf/paper
method: CTrans
context: tag_token
context_layers: 3
width: 128
heads: 4
feed_forward: 512
dropout: 0.1
frame_head: linear

batch: [train=32]
