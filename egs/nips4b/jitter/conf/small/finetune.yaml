max_steps: 1600
consistency: 0  # nearly every clip is labelled
