short_frames: 0
median_seconds: 0.08
tune: [thresholds, median, short_boxes]
tune_by: event_f1
