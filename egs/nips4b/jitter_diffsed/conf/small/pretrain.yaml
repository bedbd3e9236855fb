include: ../../../jitter/conf/small/pretrain.yaml
