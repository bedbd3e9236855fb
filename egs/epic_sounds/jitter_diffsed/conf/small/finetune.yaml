max_steps: 800
consistency: 0  # every clip is labelled
