consistency: 0  # every clip is labelled
