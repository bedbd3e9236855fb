tune: [thresholds, median]
