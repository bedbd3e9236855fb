include: ../../../jitter/conf/small/finetune.yaml
