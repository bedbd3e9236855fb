max_steps: 2500
consistency: 0  # every clip is labelled
