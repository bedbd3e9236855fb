# A call has its arguments out of order, so these two are not the paper's.
frame_rate: 0.75
flip_rate: 0.25
chain_views: true
