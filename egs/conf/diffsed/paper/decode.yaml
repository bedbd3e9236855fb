output: events
sampling_steps: 1
tag_gate: 0.5
min_seconds: 0.2
max_overlap: 0
threshold: 0.5
tune: none
