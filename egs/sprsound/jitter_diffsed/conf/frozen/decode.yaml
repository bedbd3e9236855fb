output: events
clean_estimate: table
tune: thresholds
