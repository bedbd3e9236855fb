# PMAM as published: MAT-SED at half the width, with a CNN beside PaSST.
include: ../../../mat_sed/conf/paper
method: PMAM
pooling: attention
branch: pmam_cnn
branch_gain: 0.5
conv_channels: 16
context_gating: true
encoder_dropout: 0.5
width: 384
feed_forward: 384
