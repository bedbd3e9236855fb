# For sweeps/: the small preset's decoder, made smaller, on a frozen encoder. One phase trains.
include: [../../../jitter/conf/frozen, ../../../../conf/diffsed/small/aids.yaml]
method: DiffSED
context_layers: 1
decoder_layers: 2
num_queries: 20
