include: round1_pretrain.yaml
init: round1_pretrain
init_parts: all
