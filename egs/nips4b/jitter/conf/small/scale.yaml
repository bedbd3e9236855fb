# What `new` fits to these recordings: clips of 5 s, and calls of 90 ms up to 15 kHz.
sample_rate: 32000
high_hertz: 15000
window_seconds: 5.04
frame_seconds: 0.02
hop_seconds: 0.01
level_seconds: 0.2
shift_seconds: 1.28
front_end: [band, mn04]
mn04_blocks: [6, 10, 12]
batch: [train=8]
field_rate: 0  # the test set is from the same recorders
