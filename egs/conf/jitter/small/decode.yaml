output: frames
threshold: 0.5
median_seconds: 0.24
tune: [thresholds, median, boxes, deep_boxes]
window_overlap: 0.1  # a sixth less work on long recordings than the default
