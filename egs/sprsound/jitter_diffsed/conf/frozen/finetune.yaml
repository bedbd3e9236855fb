max_steps: 3000
validations: 10
