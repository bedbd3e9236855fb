ema: 0.999
select_from: [student, teacher]
pooled_weight: 0.5
tagging_weight: 2
decay_to: 0.3679  # exp(-1)
