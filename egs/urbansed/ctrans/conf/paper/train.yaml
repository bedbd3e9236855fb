# The schedule of Miyazaki et al.'s DCASE 2020 system. A warm-up stands in for RAdam.
max_steps: 30000
warmup: 0.05
warmup_shape: linear
decay_shape: step
decay_from: 0.3333
decay_to: 0.1
final_from: 0.6667
final_to: 0.01

pooled_weight: 0  # the token gives the tags
tagging_weight: 1
