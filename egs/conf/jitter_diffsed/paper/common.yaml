# JiTTER's published network, with a DiffSED decoder beside its frame head. In neither paper.
include: [../../jitter/paper, ../../diffsed/small/aids.yaml]
method: JiTTER-DiffSED
tag_strong_clips: true
mixup_rate: 0  # a decoder has no soft events
