include: ../../../jitter/conf/small/challenge.yaml
