max_steps: 1800
