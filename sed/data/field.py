"""Clips as the field would have them: generated ones without events, and degraded real ones."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
import soxr
from numpy.random import Generator

from sed.config import System
from sed.data.sources import NO_EVENTS, Clip, Source
from sed.data.store import AudioStore, padded
from sed.events import COLUMNS
from sed.preparation.sets import known_events
from sed.preparation.spectra import Targets, span_spectra
from sed.preparation.synthesis import (
    at_level,
    background,
    distractor,
    filtered,
    microphone,
    rms,
    room,
)

LEVELS_DB = (-95, -12)  # RMS, from under a 16-bit step to loud.
MOST_EXAMPLES = 400
LONGEST_REVERBERATION = 1.0  # Seconds, or a quarter of the window if that is less.
LEVEL_BLOCKS = 32
OCTAVES = (1.3, 3)  # So far faster or slower, a class's sound is no longer that class.


class Field:
    """Its sounds are unlike the events of `stores`. `rate` is the share of clips to degrade."""

    def __init__(self, system: System, stores: Iterable[AudioStore] = (), rate: float = 0) -> None:
        self.system, self.rate, self.examples = system, rate, []
        for store in stores:
            events = known_events(store.folder).sample(frac=1, random_state=0)
            each = max(1, MOST_EXAMPLES // len(store.folder.classes))
            some = events.groupby("event_label").head(each)
            for name, onset, offset, _ in some[COLUMNS].itertuples(index=False):
                start = round(onset * system.sample_rate)
                length = min(round((offset - onset) * system.sample_rate), system.window_samples)
                self.examples.append((store, name, start, max(length, 1)))
        spectra = (
            span_spectra(store.read(name, start - before, start + 2 * length), before, length)[1]
            for store, name, start, length in self.examples
            for before in [min(start, length)]
        )
        self.targets = Targets(spectra, system.sample_rate)

    def others(
        self, rng: Generator, samples: int, most: int, decibels: tuple[float, float]
    ) -> np.ndarray:
        """Up to `most` sounds at random places, each at a level within `decibels`."""
        mix = np.zeros(samples, np.float32)
        for _ in range(rng.integers(most + 1)):
            own = self.examples and rng.random() < 0.35
            draw = self._transposed if own else distractor
            sound = self.targets.unlike(partial(draw, rng, self.system.window_samples))
            start = int(rng.integers(-len(sound) // 2, samples - min(len(sound), samples) // 2))
            part = at_level(sound, rng.uniform(*decibels))[max(0, -start) :]
            part = part[: samples - max(0, start)]
            mix[max(0, start) :][: len(part)] += part
        return mix

    def _transposed(self, rng: Generator, samples: int) -> np.ndarray:
        """An example in another octave. It has the texture of real sound, which tones lack."""
        store, name, start, length = self.examples[rng.integers(len(self.examples))]
        speed = 2 ** (rng.uniform(*OCTAVES) * rng.choice([-1, 1]))
        sound = store.read(name, start, start + min(length, int(samples * speed)))
        sound = soxr.resample(padded(sound, max(len(sound), 64)), speed, 1, "LQ")
        edge = np.linspace(0, 20, len(sound), dtype=np.float32)
        return sound[:: rng.choice([-1, 1])] * np.minimum(edge, edge[::-1]).clip(max=1)

    def scene(self, rng: Generator, samples: int) -> np.ndarray:
        """Other sounds over a background, at any level."""
        sound = at_level(self.targets.background(rng, samples), 0)
        if rng.random() < 0.4:  # Something passes, as a car does.
            places = (np.linspace(0, 1, samples) - rng.random()) / rng.uniform(0.05, 0.4)
            sound += at_level(self.targets.background(rng, samples), rng.uniform(0, 20)) / (
                1 + places**2
            )
        sound += self.others(rng, samples, 6, (-10, 30))
        gains = microphone(rng)
        if rng.random() < 0.25:  # It was recorded at a lower rate.
            gains[int(len(gains) * rng.uniform(0.1, 0.8)) :] = 0
        return recorded(rng, filtered(sound, self._room(rng), gains), (-70, LEVELS_DB[1]))

    def degraded(self, rng: Generator, samples: np.ndarray) -> np.ndarray:
        loudest = max(map(rms, np.array_split(samples, min(len(samples), LEVEL_BLOCKS))))
        level = 20 * np.log10(loudest)
        sound = samples + self.others(rng, len(samples), 2, (level - 25, level))
        if rng.random() < 0.4:
            sound += at_level(
                self.targets.background(rng, len(samples)), level - rng.uniform(10, 35)
            )
        return filtered(sound, self._room(rng), microphone(rng) if rng.random() < 0.5 else None)

    def _room(self, rng: Generator) -> np.ndarray | None:
        if rng.random() < 0.4:
            return None
        longest = min(LONGEST_REVERBERATION, self.system.window_seconds / 4)
        seconds = rng.uniform(0.1, 1) * longest
        return room(rng, seconds * self.system.sample_rate, rng.uniform(-15, 10))


def recorded(rng: Generator, sound: np.ndarray, levels: tuple[int, int] = LEVELS_DB) -> np.ndarray:
    """At a random level, and mostly in 16 bits."""
    sound = at_level(sound, rng.uniform(*levels))
    return (np.rint(sound * 32768) / 32768 if rng.random() < 0.7 else sound).clip(-1, 1)


def event_free(rng: Generator, samples: int, sample_rate: int) -> np.ndarray:
    """A steady background, at a random level."""
    return recorded(rng, background(rng, samples, sample_rate))


@dataclass(frozen=True)
class FieldClip(Clip):
    """A clip that is degraded, or one that is generated, which has no recording."""

    field: Field | None = None
    seed: tuple[int, ...] = ()

    @classmethod
    def of(cls, clip: Clip, field: Field, seed: tuple[int, ...]) -> "FieldClip":
        return cls(**vars(clip), field=field, seed=seed)

    def cached_features(self) -> None:
        return None

    def waveform(self) -> np.ndarray:
        system, rng = self.source.system, np.random.default_rng(self.seed)
        samples = max(1, round(self.seconds * system.sample_rate))
        if self.field is None:
            sound = event_free(rng, samples, system.sample_rate)
        elif self.recording:
            sound = self.field.degraded(rng, super().waveform()[:samples])
        elif rng.random() < 0.75:
            sound = self.field.scene(rng, samples)
        else:
            sound = recorded(rng, self.field.targets.background(rng, samples))
        return padded(sound, system.window_samples)


class NoiseSource(Source):
    """Without it, a detector that has only ever heard its sounds takes anything for them."""

    def __init__(self, clips: int, system: System, field: Field | None) -> None:
        self.clips, self.system, self.kind, self.trimmed = clips, system, "strong", False
        self.partial, self.stored, self.field = False, {}, field

    def draw(self, key: tuple[int, ...], position: int, chance: float) -> Clip:
        # Some are short, so that padding does not give a real clip away.
        seconds = self.system.window_seconds * min(1, 0.1 + 3 * chance)
        return FieldClip(self, "", 0, seconds, NO_EVENTS, (), 1, None, self.field, (*key, position))
