# Stage 0 reads this file each time: edit it, or mend your labels, and run again.
format_version: 2

# Folders of audio. A relative path starts at this file's folder.
train:
- ../../audio
valid: []
test: []
unlabelled: []

# Tables, or folders of label files, besides those beside the audio.
labels: []

# A recording that no label file mentions: error, no_events or unlabelled.
without_labels: error

# What stays together when a set is split off: a recording, or a top-level folder.
split_by: recording

# The shares split off the training audio when valid or test is empty.
valid_share: 0.1
test_share: 0.15

# Columns of label tables that have unusual names, as in [onset=tmin, label=text].
columns: []

# The encoding of label files that are not Unicode, such as cp1252.
encoding: null

# The one channel to use, counted from 1. With null the channels are mixed.
channel: null

# Whether the confidences in tables that `labels` names are soft labels.
soft_labels: true

# The classes that each folder was labelled for, as in {/data/farm: [cow, pig],
# /data/yard: all}, or just `all`. Where folders differ in their classes, one that is not
# named here covers those that it has labels of, and says nothing of the others.
covers: {}
