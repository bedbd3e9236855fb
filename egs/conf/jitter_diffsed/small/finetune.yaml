max_steps: 800
