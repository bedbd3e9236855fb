# Stage 0 reads this file each time: edit it, or mend your labels, and run again.
format_version: 1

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

# What stays together when a set is split off: a recording, or its folder.
split_by: recording

# The shares split off the training audio when valid or test is empty.
valid_share: 0.1
test_share: 0.15
