"""The cases whose results release 0.2.0 left in tests/stored/version1."""

import zlib

import numpy as np
from support import MEAN_TEACHER

SMALL = {"window_seconds": 1.28, "width": 16, "feed_forward": 16, "conv_channels": 2}
SMALL |= {"context_layers": 1, "decoder_layers": 2, "num_queries": 4}
DETR = {"context": "transformer", "frame_head": "none", "output": "events"}
ARCHITECTURES = {
    "conv": {"remove_background": True, "weak_masking": True, "temperature": 0.5},
    "whisper": {"front_end": "whisper", "whisper_layers": [1, 2], "remove_background": True},
    "whisper_crnn": {"front_end": "whisper", "whisper_layers": [1], "encoder": "crnn"},
    "passt": {
        "front_end": "passt", "encoder": "passt", "sample_rate": 32000, "hop_seconds": 0.01,
        "frame_seconds": 0.01, "local_seconds": 0.8,
    },
    "crnn": {
        "front_end": "dcase", "encoder": "crnn", "context": "gru", "frame_head": "attention",
        "hop_seconds": 0.016, "frame_seconds": 0.064,
    },
    "sedt": DETR | {
        "front_end": "sedt", "encoder": "resnet50", "decoder": "sedt", "sample_rate": 44100,
        "hop_seconds": 0.02, "frame_seconds": 0.32,
    },
    "diffsed": DETR | {
        "front_end": "epic", "decoder": "diffsed", "sample_rate": 24000, "sampling_steps": 3,
    },
    "diffsed_bb": DETR | {"decoder": "diffsed_bb", "sampling_steps": 2},
    "jitter_diffsed": {
        "decoder": "diffsed", "span_guided": True, "output": "fused", "noise_draws": 2,
    },
}  # fmt: skip

AUGMENTED = {
    k: v for k, v in MEAN_TEACHER.items() if k not in ("ema", "consistency", "select_from")
}
PRETEXT = AUGMENTED | {"block_seconds": 0.16, "frame_block_seconds": 0.64, "encoder_lr": 0}
AIDS = {"span_guided": True, "match_repeats": 2, "quality_targets": True, "pure_noise_rate": 0.5}
METHODS = {
    "mask": PRETEXT | {"pretext": "mask", "mask_seconds": 0.16, "clip_norm": 0.1},
    "jitter_diffsed": MEAN_TEACHER | AIDS | {"decoder": "diffsed", "output": "fused"},
}


def seeded_weights(shapes):
    """The repository holds no weights, so these are drawn from the tensors' names."""
    weights = {}
    for name, shape in shapes.items():
        values = np.random.default_rng(zlib.crc32(name.encode())).random(shape, np.float32) - 0.5
        if (len(shape) == 1 and name.endswith(("weight", "running_var"))) or "deviation" in name:
            values = 1 + values
        elif len(shape) > 1:
            values = values * 3 / np.sqrt(np.prod(shape[1:]))
        weights[name] = np.array(values, np.float32)
    return weights
