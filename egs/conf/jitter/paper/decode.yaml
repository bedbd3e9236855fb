output: frames
temperature: 0.5
weak_masking: true
local_hop_seconds: 0.31
threshold: 0.5
median_seconds: 0.32
tune: [thresholds, median]  # nothing is published for this data
