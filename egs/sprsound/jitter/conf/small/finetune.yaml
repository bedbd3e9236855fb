max_steps: 2000
consistency: 0  # every clip is labelled
