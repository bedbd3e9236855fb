# Breaths last about a second, and lie below 2 kHz.
tasks: [detection, recognition]
sample_rate: 4000
high_hertz: 1875
window_seconds: 9.28
front_end: [band, mn04]
batch: [train=8]
select_by: [event_f1, challenge_score]
