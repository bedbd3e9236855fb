batch: [train=24]
