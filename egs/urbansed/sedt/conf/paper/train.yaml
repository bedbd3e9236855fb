restarts: 0
weight_decay: 1.0e-4
