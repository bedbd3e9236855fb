"""Generated audio in which nothing happens: noise of any colour, hum and near-silence."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from sed.config import System
from sed.data.sources import NO_EVENTS, Clip, Source
from sed.data.store import padded

LEVELS_DB = (-95, -12)  # RMS, from under a 16-bit step to loud.
LOWEST_HERTZ = 20
MAINS_HERTZ = (50, 60)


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


def event_free(rng: np.random.Generator, samples: int, sample_rate: int) -> np.ndarray:
    """(samples,) of a steady background, at a random level."""
    size = fft.next_fast_len(samples, real=True)
    hertz = np.maximum(fft.rfftfreq(size, 1 / sample_rate), LOWEST_HERTZ)
    octaves = np.log2(hertz / LOWEST_HERTZ)
    # A slope from bluer than white to browner than brown, with a few broad bumps.
    bumps = rng.normal(0, rng.choice([0, 3, 8]), 6)
    decibels = rng.uniform(-7, 2) * octaves
    decibels += np.interp(octaves, np.linspace(0, octaves[-1], 6), bumps)
    white = rng.standard_normal(2 * len(hertz), np.float32).view(np.complex64)
    spectrum = white * (10 ** (decibels / 20)).astype(np.float32)
    if rng.random() < 0.35:
        spectrum += _hum(rng, size / sample_rate, len(hertz)) * np.linalg.norm(spectrum)
    sound = fft.irfft(spectrum, size)[:samples]
    if rng.random() < 0.3:  # It swells and fades, as wind or far traffic does.
        turns = 10 ** (rng.normal(0, 2, 2 + samples // sample_rate // 3) / 20)
        sound *= np.interp(np.linspace(0, len(turns) - 1, samples), np.arange(len(turns)), turns)
    sound *= 10 ** (rng.uniform(*LEVELS_DB) / 20) / sound.std()
    return (np.rint(sound * 32768) / 32768 if rng.random() < 0.7 else sound).clip(-1, 1)


def _hum(rng: np.random.Generator, seconds: float, bins: int) -> np.ndarray:
    """The spectrum of mains hum with its harmonics, from 0 to 45 dB above the noise."""
    harmonics = np.arange(1, rng.integers(2, 14))
    places = np.rint(harmonics * rng.choice(MAINS_HERTZ) * seconds).astype(int).clip(max=bins - 1)
    strengths = rng.uniform(0.1, 1, len(harmonics)) / harmonics ** rng.uniform(0, 2)
    spectrum = np.zeros(bins, np.complex64)
    spectrum[places] = strengths * np.exp(2j * np.pi * rng.random(len(harmonics)))
    return spectrum * 10 ** (rng.uniform(0, 45) / 20) / np.linalg.norm(spectrum)
