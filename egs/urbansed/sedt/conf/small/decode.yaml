output: events
vote: true
max_overlap: 0.1
threshold: 0.3
tune: thresholds
