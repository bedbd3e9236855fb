# Most recordings last 9.2 s, and a breath about a second.
tasks: [detection, recognition]
sample_rate: 8000
high_hertz: 2000
window_seconds: 9.28
front_end: [band, mn04]
mn04_blocks: [6, 10, 12]
conv_channels: 8
encoder_dropout: 0.5  # there are few patients with findings
weight_decay: 0.3
batch: [train=8]
select_by: [event_f1, challenge_score]
field_rate: 0  # the test set is from the same recorders
