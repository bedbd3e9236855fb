# The authors' stage 1, in both rounds.
# Their weights of real and synthetic clips, 0.25 and 0.12, are here the shares of the batch.
batch: [train_strong=14, train_synthetic=6, train_weak=20, train_unlabelled=20]
objectives: [auto, frames=1.85, pooled=1.85]  # 5 × (0.25 + 0.12)
pooled_weight: 0.27  # 0.1 / (0.25 + 0.12)
consistency: 0.5
consistency_ramp: 1
dropout: 0.3
encoder_dropout: 0.3

max_steps: 14000  # 200 epochs
validations: 40
lr: 5.0e-4
context_lr: 5.0e-4
encoder_lr: 0
weight_decay: 1.0e-2
warmup: 0.2857  # 4,000 steps
decay_from: 0.2857
