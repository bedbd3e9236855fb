include: ../../../../conf/jitter/small
window_seconds: 5.12
context_layers: 1
