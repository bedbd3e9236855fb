output: fused
noise_draws: 3
clean_estimate: table
vote: true
max_overlap: 0.1
threshold: 0.3
tune: thresholds
median_seconds: 0.06  # short, since events may be
