max_steps: 280
validations: 2
