max_steps: 160
