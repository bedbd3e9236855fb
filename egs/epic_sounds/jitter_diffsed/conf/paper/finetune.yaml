batch: [train=6, "train:segments=2"]
local_hop_seconds: 0  # in validation only
