max_steps: 168800  # about 400 epochs
validations: 400
