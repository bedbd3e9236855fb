max_steps: 1600
