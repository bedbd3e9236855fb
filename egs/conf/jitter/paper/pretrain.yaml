pretext: shuffle
# The authors' code shuffles blocks of 50 and 200 ms. The paper's text gives 0.5 and 2.
block_seconds: 0.05
block_rate: 0.75
block_noise: 0.1
flip_rate: 0
frame_block_seconds: 0.2
frame_block_rate: 0.5
frame_rate: 0.25

max_steps: 5910
lr: 1.0e-4
context_lr: 1.0e-4
encoder_lr: 0
warmup: 0.0667
decay_from: 0.6667
decay_to: 0.6065  # exp(-0.5)
mixup_rate: 0
