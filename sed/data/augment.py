"""Augmentation: drawn once for the global batch, then applied to a piece of it on the device."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from sed.config import Augmentation, System
from sed.errors import UserError

VIEWS = 2  # The student's and the teacher's.
NARROWEST_FILTER = 4


@dataclass(frozen=True)
class Draws:
    shift: Tensor
    """(loaded,), in hops."""
    blank: Tensor
    """(loaded, 2), the hops that time masking covers."""
    own: Tensor
    """(batch,), each clip's place among the loaded ones."""
    partner: Tensor
    """(batch,), the clip that it is mixed with; itself for none."""
    weight: Tensor
    """(batch,), mixup's share of the clip itself."""
    warp: Tensor
    """(views, bands, bands), a resampling matrix."""
    gains: Tensor
    """(batch, views, bands), FilterAugment's offsets."""
    jitter: tuple[int, int]
    used: Augmentation

    def apply(self, change: Callable[[Tensor], Tensor]) -> "Draws":
        changed = {k: change(v) if isinstance(v, Tensor) else v for k, v in vars(self).items()}
        return Draws(**changed)  # type: ignore[arg-type]

    def share(self, own: np.ndarray, loaded: list[int]) -> "Draws":
        """The draws of the clips `own`, when the clips `loaded` are at hand."""
        place = torch.zeros_like(self.own)
        place[loaded] = torch.arange(len(loaded))
        return replace(
            self,
            shift=self.shift[loaded],
            blank=self.blank[loaded],
            own=place[own],
            partner=place[self.partner[own]],
            weight=self.weight[own],
            gains=self.gains[own],
        )

    def mix(self, loaded: Tensor) -> Tensor:
        """Mixup of features or labels: (loaded, ...) to (batch, ...)."""
        own = loaded.index_select(0, self.own)
        if not self.used.mixup_rate:
            return own
        weight = self.weight.view(-1, *[1] * (loaded.dim() - 1))
        return loaded.index_select(0, self.partner).lerp_(own, weight)


def draw_augmentation(
    rng: np.random.Generator, groups: Sequence[str], system: System, used: Augmentation, bands: int
) -> Draws:
    """`groups` names each clip's kind of label: clips mix only with their own kind."""
    if len(used.mixup_beta) != 2:
        raise UserError("mixup_beta takes two numbers")
    count = len(groups)
    shift = np.rint(rng.normal(0, used.shift_seconds / system.hop_seconds, count))
    longest = min(system.hops, round(used.time_mask_seconds / system.hop_seconds))
    lengths = rng.integers(longest + 1, size=count)
    starts = rng.integers(system.hops - lengths + 1)
    partner, weight = np.arange(count), np.ones(count)
    if rng.random() < used.mixup_rate:
        for group in sorted(set(groups) - {"trimmed", "unlabelled"}):
            members = np.flatnonzero(np.array(groups) == group)
            partner[members], weight[members] = rng.permutation(members), rng.beta(*used.mixup_beta)
    warps = [warp_matrix(bands, rng.uniform(0, used.warp), rng.random()) for _ in range(VIEWS)]
    gains = [used.filter_gain * _filter_steps(rng, count, bands) for _ in range(VIEWS)]
    jitter = (int(rng.integers(10)), int(rng.integers(-999, 1001))) if used.band_jitter else (0, 0)
    return Draws(
        shift=torch.from_numpy(shift).long(),
        blank=torch.from_numpy(np.column_stack([starts, starts + lengths])),
        own=torch.arange(count),
        partner=torch.from_numpy(partner),
        weight=torch.from_numpy(weight).float(),
        warp=torch.from_numpy(np.stack(warps)).float(),
        gains=torch.from_numpy(np.stack(gains, axis=1)).float(),
        jitter=jitter,
        used=used,
    )


def warp_matrix(bands: int, depth: float, phase: float) -> np.ndarray:
    """Band k moves to k + bands·depth·sin(2π(k/bands + phase)), and is linearly resampled."""
    band = np.arange(bands)
    moved = band + bands * depth * np.sin(2 * math.pi * (band / bands + phase))
    return np.maximum(0, 1 - np.abs(np.interp(band, moved, band)[:, None] - band))


def _filter_steps(rng: np.random.Generator, clips: int, bands: int) -> np.ndarray:
    """(clips, bands) in [-1, 1]: two to four steps, whose edges the batch shares."""
    steps = rng.integers(2, 5)
    slack = np.sort(rng.integers(bands - steps * NARROWEST_FILTER + 1, size=steps - 1))
    edges = slack + NARROWEST_FILTER * np.arange(1, steps)
    return rng.uniform(-1, 1, (clips, steps))[:, np.searchsorted(edges, np.arange(bands), "right")]


def shift_and_mix(features: Tensor, draws: Draws) -> Tensor:
    """What the labels follow: (loaded, rows, hops) to (batch, rows, hops)."""
    used, hops = draws.used, torch.arange(features.shape[-1], device=features.device)
    if used.shift_seconds:
        origin = (hops - draws.shift[:, None]) % len(hops)
        features = features.gather(2, origin[:, None].expand_as(features))
    if used.time_mask_seconds:
        blank = (draws.blank[:, :1] <= hops) & (hops < draws.blank[:, 1:])
        features = torch.where(blank[:, None], features.amin(2, keepdim=True), features)
    return draws.mix(features)


def colour(features: Tensor, draws: Draws, view: int) -> Tensor:
    """Frequency warp, then FilterAugment. The student and the teacher each have their `view`."""
    if not (draws.used.warp or draws.used.filter_gain):
        return features
    bands = draws.gains.shape[-1]
    mels = draws.warp[view] @ features[:, :bands] + draws.gains[:, view, :, None]
    return torch.cat([mels, features[:, bands:]], dim=1)
