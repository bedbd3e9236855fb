batch: [train=18, "train:segments=6"]
