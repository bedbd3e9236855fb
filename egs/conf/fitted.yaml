# The small network for real recordings. `new` fits the keys in seconds and hertz to the sound.
front_end: band
low_hertz: 0
high_hertz: 0
window_seconds: 10.24
level_seconds: 0.8
frame_labels: nearest
remove_background: true
read_background: true
standardise_states: true
conv_channels: 12
encoder_dropout: 0.2
context_layers: 1
feed_forward: 256
field_rate: 0.25
select_by: event_f1
batch: [train=6, train_weak=1, train_unlabelled=1]
