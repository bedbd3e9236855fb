# DiffSED's decoder with the aids to convergence, which the paper does not have.
decoder: diffsed
decoder_layers: 3
num_queries: 30
span_guided: true
frame_head: linear
match_repeats: 3
quality_targets: true
pure_noise_rate: 0.5
set_weight: 0.1
