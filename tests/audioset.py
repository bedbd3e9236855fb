"""The reference vectors of the AudioSet encoders, and the input and weights that they are for."""

import json
import zlib

import numpy as np
import pytest
import torch
from support import ROOT

SHARED = ROOT.parent / "shared"
VECTORS = SHARED / "reference" / "vectors"
needs_vectors = pytest.mark.skipif(
    not VECTORS.is_dir(), reason=f"the reference vectors and YAMNet's weights are not in {SHARED}"
)


def uniform(seed, count):
    return 2 * np.random.default_rng(seed).random(count) - 1


def waveform(rate=16000):
    """Ten seconds: a tone from 1 s to 3 s, a sweep and three bursts, over faint noise."""
    n = np.arange(10 * rate)
    t = n / rate
    tone = 0.3 * np.sin(2 * np.pi * 440 * t) * ((t >= 1) & (t < 3))
    sweep = 0.2 * np.sin(2 * np.pi * (200 * (t - 4) + 1200 * (t - 4) ** 2)) * ((t >= 4) & (t < 7))
    bursts = 0.4 * uniform(1, len(n)) * ((t >= 7.5) & (t < 9) & (n % (rate // 2) < rate // 5))
    return (0.01 * uniform(0, len(n)) + tone + sweep + bursts).astype(np.float32)


def generated_weights(vector, keep=lambda key: True):
    """A file's worth of tensors, under the published names and shapes."""
    about = json.loads((VECTORS / f"{vector}.json").read_text())
    return {
        key: torch.from_numpy(np.asarray(_filled(key, one["shape"], about["gain"]), one["dtype"]))
        for key, one in about["state_dict"].items()
        if keep(key)
    }


def _filled(key, shape, gain):
    if key.endswith("num_batches_tracked"):
        return 0
    if "relative_attention_bias" in key:
        key = "model.model.encoder.layers.0.self_attn.relative_attention_bias.weight"
    u = uniform(zlib.crc32(key.encode()), shape)
    if key.endswith(("running_mean", ".bias")):
        return 0.1 * u
    if len(shape) == 1 or key.endswith(("grep_a", "original0")):
        return 1 + 0.25 * u
    if key.endswith(("pos_embed", "mask_embed", "relative_attention_bias.weight")):
        return u
    return u * np.sqrt(gain * shape[0] / u.size)
