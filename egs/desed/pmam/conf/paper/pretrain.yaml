include: prototypes.yaml
init: round1_pretrain
