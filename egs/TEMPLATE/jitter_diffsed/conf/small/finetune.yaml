max_steps: 2000
validations: 4
