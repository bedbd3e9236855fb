output: events
sampling_steps: 1
recognise_by: tags
window_overlap: 0.5
max_overlap: 0.3
threshold: 0.5
tune: thresholds
