max_steps: 1000  # fitted: 0.8 minutes of labelled audio
lr: 0.004  # learning rate of the heads and the decoder
context_lr: 0.002  # of the context network; 0 freezes it
encoder_lr: 0.004  # of the encoder; 0 freezes it
validations: 4  # evenly spaced validations
ema: 0.99  # decay of the teacher's average; 0 for no teacher
select_from: [teacher]  # the weights that compete
