max_steps: 1250
