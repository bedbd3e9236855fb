include: round1_gru_adapt.yaml
context: relative
