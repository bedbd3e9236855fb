# The CRNN's GRU and pooling on the small encoder, sized for two CPU cores.
include: ../../jitter/small/common.yaml
method: CRNN
context: gru
frame_head: attention
