max_steps: 30
