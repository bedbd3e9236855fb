max_steps: 250
