pretext: mask
mask_seconds: 0.16
mask_rate: 0.75
