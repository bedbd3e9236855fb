include: round1_gru_adapt.yaml
init: pretrain
teachers: [round1_gru_adapt, round1_relative_adapt]
max_steps: 480
consistency: 1
