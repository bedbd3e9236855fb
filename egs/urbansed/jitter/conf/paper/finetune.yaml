batch: [train=8]
validations: 5  # dev has 2,000 clips
