max_steps: 1000
consistency: 0  # every clip is labelled
