output: fused
noise_draws: 3
vote: true
max_overlap: 0.1
threshold: 0.4
tune: thresholds
