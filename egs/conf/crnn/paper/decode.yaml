output: frames
threshold: 0.5
median_seconds: 0.448  # seven frames
tune: none
