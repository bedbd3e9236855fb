output: events
noise_draws: 3
clean_estimate: table
vote: true
max_overlap: 0.1
threshold: 0.3
tune: thresholds
