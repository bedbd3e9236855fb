"""What a sound adds to its surroundings, and whether another sound could pass for it."""

import math
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
from scipy import fft

from sed.preparation.synthesis import MAINS_HERTZ, background

FAINTEST = 1e-3  # A span that adds less of its energy is taken as a steady sound.
# Of bands, as shares of half the sample rate. All but the lowest are a semitone wide.
EDGES = (2 ** (np.arange(73) / 12) - 1) / 63
ALIKE, HUM_ALIKE = 0.97, 0.88
COMPARED_SAMPLES = 2**15
TRIES = 8


def span_spectra(samples: np.ndarray, start: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    """The power spectrum of a span of the samples, and the part of it that the span adds."""
    size = max(64, 2 * round(length / 16))
    frames = np.pad(samples, (0, size - len(samples) % size)).reshape(-1, size)
    frames = frames - frames.mean(axis=1, keepdims=True)
    power = np.abs(np.fft.rfft(frames * np.hanning(size))) ** 2
    first = min(start // size, len(power) - 1)
    during = power[first : first + math.ceil(length / size) + 1].mean(axis=0)
    # Steady noise seldom averages five times its median, so its ripple does not count.
    excess = np.maximum(during - 5 * np.median(power, axis=0), 0)
    return during, excess if excess.sum() > FAINTEST * during.sum() else during


def power_of(samples: np.ndarray) -> np.ndarray:
    """The spectrum of the middle of a long sound, or of all of a short one."""
    samples = samples[max(0, (len(samples) - COMPARED_SAMPLES) // 2) :][:COMPARED_SAMPLES]
    return np.abs(fft.rfft(samples, fft.next_fast_len(len(samples), real=True))) ** 2


class Targets:
    """The power spectra of the sounds to be found. What is like one must not be taught as absent.

    Two are alike where the Bhattacharyya coefficient of their bands is `ALIKE` or more.
    """

    def __init__(self, spectra: Iterable[np.ndarray], sample_rate: int) -> None:
        self.shapes = np.array([*map(_shape, spectra)]).reshape(-1, len(EDGES) - 1)
        # The balance of a hum's harmonics says nothing of its source, so any hum is like another.
        phases = 2 * np.pi * np.outer(np.arange(1, 9), np.arange(COMPARED_SAMPLES) / sample_rate)
        hums = (np.arange(1, 9) ** -1.0 @ np.sin(phases * hertz) for hertz in MAINS_HERTZ)
        self.sample_rate, self.hum = sample_rate, any(self.resemble(one, HUM_ALIKE) for one in hums)

    def background(self, rng: np.random.Generator, samples: int) -> np.ndarray:
        return self.unlike(partial(background, rng, samples, self.sample_rate, not self.hum))

    def resemble(self, samples: np.ndarray, alike: float = ALIKE) -> bool:
        return bool(len(self.shapes) and (self.shapes @ _shape(power_of(samples))).max() >= alike)

    def unlike(self, draw: Callable[[], np.ndarray]) -> np.ndarray:
        """The first of a few draws that resembles none, or else the last."""
        for _ in range(TRIES):
            if not self.resemble(sound := draw()):
                break
        return sound


def _shape(power: np.ndarray) -> np.ndarray:
    below = np.interp(
        EDGES, np.linspace(0, 1, len(power) + 1), np.append(0, power.cumsum(dtype=float))
    )
    bands = np.convolve(np.diff(below), [1, 2, 1], "same")
    return np.sqrt(bands / max(bands.sum(), 1e-30))
