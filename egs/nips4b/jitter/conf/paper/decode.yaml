collar: 0.05
median_seconds: 0.03
