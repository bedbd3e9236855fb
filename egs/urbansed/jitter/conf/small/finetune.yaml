max_steps: 1800
consistency: 0  # every clip is labelled
