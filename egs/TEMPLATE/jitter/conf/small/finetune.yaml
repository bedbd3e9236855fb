max_steps: 1000
