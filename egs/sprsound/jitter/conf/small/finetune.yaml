max_steps: 2400
consistency: 0  # every clip is labelled
