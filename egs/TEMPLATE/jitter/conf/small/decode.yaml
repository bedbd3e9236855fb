output: frames
threshold: 0.5
median_seconds: 0.06  # short, since events may be
tune: [thresholds, median, boxes]
