window_overlap: 0.5
max_overlap: 0.3
tune: thresholds
