max_steps: 1900
consistency: 0  # every clip is labelled
