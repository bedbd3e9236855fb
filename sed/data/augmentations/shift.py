"""A circular shift in time: what leaves at one end comes in at the other."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sed.config import Settings, setting
from sed.data.augmentations.base import Augmentation
from sed.data.targets import cut_events


class Shift(Augmentation):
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
