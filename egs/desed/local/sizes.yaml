# The sets as listed, for the rehearsal's estimates before the download.
download_gb: 57
recordings:
  - {set: train_strong, labels: strong, count: 3080, seconds: 10}
  - {set: train_synthetic, labels: strong, count: 10000, seconds: 10}
  - {set: train_weak, labels: weak, count: 1560, seconds: 10}
  - {set: train_unlabelled, labels: unlabelled, count: 14412, seconds: 10}
  - {set: dev, labels: strong, count: 2500, seconds: 10, example: 1000.wav}
  - {set: dev, labels: strong, count: 345, seconds: 10, example: Yabcdefghijk_30.000_40.000.wav}
  - {set: validation, labels: strong, count: 1168, seconds: 10}
  - {set: public_eval, labels: strong, count: 692, seconds: 10}
