"""Augmentations that move or blank sound in time, and its labels with it."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sed.config import Settings, setting
from sed.data.augmentations.base import Augmentation
from sed.data.targets import cut_events


class Shift(Augmentation):
    """A circular shift in time: what leaves at one end comes in at the other."""

    name = "shift"

    class Options(Settings):
        shift_seconds: float = setting(0.0, "deviation of the circular shift")

    def draw(self, rng: np.random.Generator, kinds: Sequence[str]) -> np.ndarray:
        return np.rint(
            rng.normal(0, self.options.shift_seconds / self.system.hop_seconds, len(kinds))
        )

    def events(self, events: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        hop = self.system.hop_seconds
        return rolled(events, float(drawn) * hop, self.system.hops * hop) if drawn else events

    def clips(self, features: dict[str, Tensor], drawn: np.ndarray) -> dict[str, Tensor]:
        def shifted(feature: Tensor) -> Tensor:
            steps = torch.arange(feature.shape[-1], device=feature.device)
            origin = (steps - self.in_steps_of(feature, drawn)[:, None]) % len(steps)
            return feature.gather(2, origin[:, None].expand_as(feature))

        return {k: shifted(v) for k, v in features.items()} if drawn.any() else features


def rolled(events: np.ndarray, seconds: float, period: float) -> np.ndarray:
    """An event at the end and one of its class at the start meet, and become one. No others do."""
    twice = events.tolist()
    at_the_end = [event for event in twice if event[1] >= period - 1e-9]
    for later in (events + np.array([period, period, 0])).tolist():
        met = [n for n, e in enumerate(at_the_end) if e[2] == later[2] and later[0] <= e[1] + 1e-9]
        if met:
            earlier = at_the_end.pop(met[0])
            earlier[1] = max(earlier[1], later[1])
        else:
            twice.append(later)
    ordered = np.array(sorted(twice, key=lambda event: (event[2], event[0]))).reshape(-1, 3)
    return cut_events(ordered, -seconds % period, -seconds % period + period)


class TimeMask(Augmentation):
    """Time masking: a stretch is blanked, with its labels."""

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
