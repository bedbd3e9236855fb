max_steps: 200
