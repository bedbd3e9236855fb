"""FilterAugment (Nam et al. 2022): each of a few ranges of mels gets a gain of its own."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sed.config import Settings, setting
from sed.data.augmentations.base import VIEWS, Augmentation

NARROWEST = 4  # Bands in a range.


class FilterAugment(Augmentation):
    name = "filter"

    class Options(Settings):
        filter_gain: float = setting(0.0, "largest offset, in the front end's units")

    def draw(self, rng: np.random.Generator, kinds: Sequence[str]) -> np.ndarray:
        """(clips, views, bands)"""
        if self.mel_bands < 4 * NARROWEST:
            return np.zeros((len(kinds), VIEWS, 0))
        views = [_steps(rng, len(kinds), self.mel_bands) for _ in range(VIEWS)]
        return self.options.filter_gain * np.stack(views, axis=1)

    def view(self, features: dict[str, Tensor], drawn: np.ndarray, view: int) -> dict[str, Tensor]:
        if not drawn.any():
            return features
        gains, mels = torch.from_numpy(drawn[:, view, :, None]).float(), features["mels"]
        return features | {"mels": mels + gains.to(mels.device, non_blocking=True)}


def _steps(rng: np.random.Generator, clips: int, bands: int) -> np.ndarray:
    """(clips, bands) in [-1, 1]: two to four steps, whose edges the batch shares."""
    steps = rng.integers(2, 5)
    slack = np.sort(rng.integers(bands - steps * NARROWEST + 1, size=steps - 1))
    edges = slack + NARROWEST * np.arange(1, steps)
    return rng.uniform(-1, 1, (clips, steps))[:, np.searchsorted(edges, np.arange(bands), "right")]
