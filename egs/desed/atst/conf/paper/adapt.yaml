include: frozen.yaml
init: pretrain
teachers: [round1_atst_finetune, round1_beats_finetune]
distillation_weight: 3.525  # 5 × 1.5 × (0.25 + 0.12 + 0.1)
