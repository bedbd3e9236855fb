collar: 0.05
