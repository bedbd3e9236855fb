include: ../small/challenge.yaml
