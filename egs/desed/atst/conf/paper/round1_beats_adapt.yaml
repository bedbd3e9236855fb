include: frozen.yaml
encoder: beats
