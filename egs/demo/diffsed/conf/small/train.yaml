max_steps: 750
