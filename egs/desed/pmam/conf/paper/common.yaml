# PMAM as published: MAT-SED at half the width, with a CNN beside PaSST.
include: ../../../mat_sed/conf/paper
method: PMAM
pooling: attention
tag_pooling: attention
halve_uncovered: true
branch: pmam_cnn
branch_gain: 0.5
conv_channels: 16
context_gating: true
norm_eps: 1.0e-3
encoder_dropout: 0.5
width: 384
feed_forward: 384
