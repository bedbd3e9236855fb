# The official splits, for the rehearsal's estimates before the download.
download_gb: 15.5  # the archive and what it unpacks to
recordings:
  - {set: train, labels: strong, count: 6000, seconds: 10}
  - {set: dev, labels: strong, count: 2000, seconds: 10}
  - {set: test, labels: strong, count: 2000, seconds: 10}
