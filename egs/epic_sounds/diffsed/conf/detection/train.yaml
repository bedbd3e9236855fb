max_steps: 84400
validations: 40
