# For sweeps/: as in the papers, a transformer learns on a pretrained encoder. That stays frozen,
# so its frames are cached and a step is quick.
include: ../small
tasks: detection
encoder: mn04
context_layers: 3
width: 64
feed_forward: 128
noise_clips: 0
weight_decay: 0.05
select_by: event_f1
