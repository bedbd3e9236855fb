collar: 0.05
threshold: 0.3
