"""SpecAugment (Park et al. 2019) of the mels: a time warp, then two masks on each axis.

The labels stay as they are, so it suits tags better than frames.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sed.config import Settings, setting
from sed.data.augmentations.base import VIEWS, Augmentation

MASKS = 2


class SpecAugment(Augmentation):
    name = "spec_augment"

    class Options(Settings):
        spec_warp_seconds: float = setting(0.025, "one moment moves by up to this")
        spec_mask_seconds: float = setting(0.125, "each time mask is shorter than this")
        spec_mask_bands: int = setting(27, "each frequency mask has fewer bands than this")

    def draw(self, rng: np.random.Generator, kinds: Sequence[str]) -> np.ndarray:
        """(clips, views, 5, 2), uniform: a size and a place, for the warp and for each mask."""
        return rng.random((len(kinds), VIEWS, 1 + 2 * MASKS, 2))

    def view(self, features: dict[str, Tensor], drawn: np.ndarray, view: int) -> dict[str, Tensor]:
        if not self.mel_bands:
            return features
        mels, options = features["mels"], self.options
        bands, steps = mels.shape[1:]
        per_second = steps / self.system.window_seconds
        warp, in_bands, in_time = np.split(drawn[:, view], [1, 1 + MASKS], axis=1)
        places, masked_bands, masked_steps = (
            torch.from_numpy(array).to(mels.device, non_blocking=True)
            for array in (
                _warped_places(warp[:, 0], options.spec_warp_seconds * per_second, steps)[:, None],
                _masked(in_bands, options.spec_mask_bands, bands)[:, :, None],
                _masked(in_time, round(options.spec_mask_seconds * per_second), steps)[:, None],
            )
        )
        before, after = (mels.take_along_dim(n.long(), -1) for n in (places, places.ceil()))
        mels = before + (after - before) * places.frac()
        mean = mels.mean((1, 2), keepdim=True)
        return features | {"mels": torch.where(masked_bands | masked_steps, mean, mels)}


def _warped_places(drawn: np.ndarray, farthest: float, steps: int) -> np.ndarray:
    """(clips, steps): where each step reads. One moment moves, and the ends stay."""
    last = steps - 1
    farthest = min(farthest, last / 2)
    moments = farthest + drawn[:, 1] * (last - 2 * farthest)
    moved = moments + (2 * drawn[:, 0] - 1) * farthest
    rows = [
        np.interp(np.arange(steps), [0, new, last], [0, old, last])
        for old, new in zip(moments, moved, strict=True)
    ]
    return np.array(rows, np.float32)


def _masked(drawn: np.ndarray, limit: int, count: int) -> np.ndarray:
    """(clips, count), true within any of a clip's masks, each of which is shorter than `limit`."""
    lengths = np.floor(drawn[..., :1] * min(limit, count))
    offsets = np.arange(count) - np.floor(drawn[..., 1:] * (count - lengths + 1))
    return ((offsets >= 0) & (offsets < lengths)).any(1)
