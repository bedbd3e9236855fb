max_steps: 1100
