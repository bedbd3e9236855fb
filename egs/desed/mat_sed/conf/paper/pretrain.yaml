pretext: mask
mask_seconds: 0.1
mask_rate: 0.75
