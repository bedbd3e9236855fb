max_steps: 1500
validations: 6
