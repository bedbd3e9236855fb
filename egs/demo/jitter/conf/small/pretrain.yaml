max_steps: 75
