# SSAST as published for EPIC-Sounds, from its self-supervised weights. The input is ASF's.
include: ../../../asf/conf/paper
method: SSAST
encoder: ssast
encoder_dropout: 0
