"""Clips that are made on the spot: event-free noise, and new mixtures of the labelled audio."""

from dataclasses import dataclass, field, replace

import numpy as np
import soxr

from sed.config import System
from sed.data.noise import event_free
from sed.data.sources import NO_EVENTS, Clip, Source
from sed.data.store import padded
from sed.data.targets import cut_events, together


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

    def draw(self, key: tuple[int, ...], position: int, chance: float) -> Clip:
        # Some are short, so that padding does not give a real clip away.
        seconds = self.system.window_seconds * min(1, 0.1 + 3 * chance)
        return NoiseClip(self, "", 0, seconds, NO_EVENTS, (), 1, (*key, position))


@dataclass(frozen=True)
class RemixedClip(Clip):
    layers: list[tuple[Clip, float, float]] = field(default_factory=list)
    """Each window with its speed and gain."""

    def cached_features(self) -> None:
        return None

    def waveform(self) -> np.ndarray:
        system = self.source.system
        mixed = np.zeros(system.window_samples, np.float32)
        for clip, speed, gain in self.layers:
            sound = soxr.resample(clip.waveform(), speed, 1, "LQ")
            mixed += padded(sound, len(mixed)) * (gain / (sound.std() + 1e-6))
        return 0.03 * mixed


class RemixSource(Source):
    """Windows played faster or slower, half of them over a second one, with the events of both."""

    def draw(self, key: tuple[int, ...], position: int, chance: float) -> Clip:
        rng, window = np.random.default_rng((*key, position)), self.system.window_seconds
        clips = [super().draw(key, position, chance)]
        if rng.random() < 0.5:
            clips.append(self.window_of(rng.integers(len(self.visits)), rng.random()))
        layers = [(c, 2 ** rng.uniform(-0.25, 0.25), 10 ** rng.uniform(-0.25, 0.25)) for c in clips]
        events = NO_EVENTS
        for clip, speed, _ in layers:
            events = together(events, cut_events(clip.events / [speed, speed, 1], 0, window))
        seconds = min(window, max(clip.seconds / speed for clip, speed, _ in layers))
        return RemixedClip(self, "", 0, seconds, events, (), 1, layers)
