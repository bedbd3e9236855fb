max_steps: 700
