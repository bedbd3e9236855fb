validations: 3
