"""Augmentations of the mels, which leave the labels as they are."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from sed.config import Settings, setting
from sed.data.augmentations.base import VIEWS, Augmentation

MASKS = 2  # SpecAugment's, on each axis.
NARROWEST = 4  # Bands in a range of FilterAugment.


class SpecAugment(Augmentation):
    """SpecAugment (Park et al. 2019): a time warp, then two masks on each axis.

    The labels do not follow the warp or the masks, so it suits tags better than frames.
    """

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


class FilterAugment(Augmentation):
    """FilterAugment (Nam et al. 2022): each of a few ranges of mels gets a gain of its own."""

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


class Warp(Augmentation):
    """Frequency warping of the mels, the same for a whole batch."""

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


class BandJitter(Augmentation):
    """PaSST's augmentation: the edges of its filter bank move, the same for a whole batch."""

    name = "band_jitter"

    class Options(Settings):
        band_jitter: bool = setting(False, "move the edges of PaSST's filter bank")

    def draw(self, rng: np.random.Generator, kinds: Sequence[str]) -> np.ndarray:
        """(clips, 2), in hertz."""
        moves = (rng.integers(10), rng.integers(-999, 1001)) if self.options.band_jitter else (0, 0)
        return np.tile(moves, (len(kinds), 1))

    @contextmanager
    def front_end(self, network: nn.Module, drawn: np.ndarray) -> Iterator[None]:
        parts = [vars(part) for part in network.modules() if hasattr(part, "band_jitter")]
        for part in parts:
            part["band_jitter"] = tuple(drawn[0].tolist())
        try:
            yield
        finally:
            for part in parts:
                del part["band_jitter"]
