output: frames
threshold: 0.5
median_seconds: 0.24
tune: [thresholds, median, boxes, deep_boxes]
