# For sweeps/: the published DiffSED decoder, made smaller, on a frozen encoder. It has no aids.
include: ../../../jitter/conf/frozen
method: DiffSED
context_layers: 1
frame_head: none
decoder: diffsed
learned_queries: true
decoder_layers: 2
num_queries: 20
