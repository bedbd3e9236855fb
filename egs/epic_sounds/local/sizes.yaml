# For the rehearsal's estimates before stage 0. Each segment_seconds is the middle of each tenth of
# validation's segments. The videos' lengths are rough means.
download_gb: 0  # the audio has no open address
recordings:
  - set: train
    labels: strong
    count: 445
    seconds: 540
    segments: 54050
    segment_seconds: &typical [0.3, 0.4, 0.5, 0.7, 0.9, 1.1, 1.7, 2.5, 4.7, 14]
  - {set: dev, labels: strong, count: 50, seconds: 540, segments: 6005, segment_seconds: *typical}
  - {set: validation, labels: strong, count: 137, seconds: 345, segments: 8035, segment_seconds: *typical}
  - {set: recognition_test, labels: unlabelled, count: 44, seconds: 650, segments: 5131}
  - {set: detection_test, labels: unlabelled, count: 23, seconds: 650}
