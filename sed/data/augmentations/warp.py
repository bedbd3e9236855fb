"""Frequency warping of the mels, the same for a whole batch."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sed.config import Settings, setting
from sed.data.augmentations.base import VIEWS, Augmentation


class Warp(Augmentation):
    name = "warp"

    class Options(Settings):
        warp: float = setting(
            0.0, "largest frequency warp, as a share of the bands", within=(0, 0.15)
        )

    def draw(self, rng: np.random.Generator, kinds: Sequence[str]) -> np.ndarray:
        """(clips, views, 2): depth and phase."""
        views = [(rng.uniform(0, self.options.warp), rng.random()) for _ in range(VIEWS)]
        return np.tile(views, (len(kinds), 1, 1))

    def view(self, features: dict[str, Tensor], drawn: np.ndarray, view: int) -> dict[str, Tensor]:
        if not (self.options.warp and self.mel_bands):
            return features
        matrix = torch.from_numpy(warp_matrix(self.mel_bands, *drawn[0, view])).float()
        mels = features["mels"]
        return features | {"mels": matrix.to(mels.device, non_blocking=True) @ mels}


def warp_matrix(bands: int, depth: float, phase: float) -> np.ndarray:
    """Band k moves to k + bands·depth·sin(2π(k/bands + phase)), and is linearly resampled."""
    band = np.arange(bands)
    moved = band + bands * depth * np.sin(2 * math.pi * (band / bands + phase))
    return np.maximum(0, 1 - np.abs(np.interp(band, moved, band)[:, None] - band))
