"""Generated clips without events, as a source of a batch."""

from dataclasses import dataclass

import numpy as np

from sed.config import System
from sed.data.noise import event_free
from sed.data.sources import NO_EVENTS, Clip, Source
from sed.data.store import padded


@dataclass(frozen=True)
class NoiseClip(Clip):
    seed: tuple[int, ...] = ()

    def cached_features(self) -> None:
        return None

    def waveform(self) -> np.ndarray:
        system = self.source.system
        samples = round(self.seconds * system.sample_rate)
        sound = event_free(np.random.default_rng(self.seed), samples, system.sample_rate)
        return padded(sound, system.window_samples)


class NoiseSource(Source):
    """Without it, a detector that has only ever heard its sounds takes anything for them."""

    def __init__(self, clips: int, system: System) -> None:
        self.clips, self.system, self.kind, self.trimmed = clips, system, "strong", False
        self.partial, self.stored = False, {}

    def draw(self, key: tuple[int, ...], position: int, chance: float) -> Clip:
        # Some are short, so that padding does not give a real clip away.
        seconds = self.system.window_seconds * min(1, 0.1 + 3 * chance)
        return NoiseClip(self, "", 0, seconds, NO_EVENTS, (), 1, seed=(*key, position))
