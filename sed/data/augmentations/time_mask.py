"""Time masking: a stretch is blanked, with its labels."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sed.config import Settings, setting
from sed.data.augmentations.base import Augmentation
from sed.data.targets import cut_events


class TimeMask(Augmentation):
    name = "time_mask"

    class Options(Settings):
        time_mask_seconds: float = setting(0.0, "longest stretch blanked, with its labels")

    def draw(self, rng: np.random.Generator, kinds: Sequence[str]) -> np.ndarray:
        """(clips, 2): the first hop, and the one after the last."""
        hops = self.system.hops
        longest = min(hops, round(self.options.time_mask_seconds / self.system.hop_seconds))
        lengths = rng.integers(longest + 1, size=len(kinds))
        starts = rng.integers(hops - lengths + 1)
        return np.column_stack([starts, starts + lengths])

    def events(self, events: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        start, stop = drawn * self.system.hop_seconds
        if start == stop:
            return events
        after = cut_events(events, stop, np.inf) + np.array([stop, stop, 0])
        return np.concatenate([cut_events(events, 0, start), after])

    def clips(self, features: dict[str, Tensor], drawn: np.ndarray) -> dict[str, Tensor]:
        def blanked(feature: Tensor) -> Tensor:
            steps = torch.arange(feature.shape[-1], device=feature.device)
            start, stop = self.in_steps_of(feature, drawn)[:, :, None, None].unbind(1)
            # A feature of one channel is samples or a mask, whose blank is zero.
            blank = feature.amin(2, keepdim=True) if feature.shape[1] > 1 else 0.0
            return torch.where((start <= steps) & (steps < stop), blank, feature)

        return (
            {k: blanked(v) for k, v in features.items()}
            if self.options.time_mask_seconds
            else features
        )
