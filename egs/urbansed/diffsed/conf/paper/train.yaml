validations: 400  # one for each epoch
