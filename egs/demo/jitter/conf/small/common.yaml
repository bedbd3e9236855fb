include: ../../../../conf/jitter/small
window_seconds: 5.12
