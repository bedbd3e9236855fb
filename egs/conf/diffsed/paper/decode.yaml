output: events
sampling_steps: 1
clean_estimate: table
tag_gate: 0.5
min_seconds: 0.2
max_overlap: 0
threshold: 0.5
tune: none
