max_steps: 2000
