max_steps: 1350
