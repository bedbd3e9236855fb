"""Telling a cut-out's sound from the noise floor of its recording, by spectral subtraction."""

from typing import NamedTuple

import numpy as np
import scipy  # Its `signal` is slow to import, so that waits until it is used.

LONGEST_FFT, FEWEST_FRAMES = 512, 6
FLOOR, LOUD = 0.25, 0.97  # Quantiles of a frequency's power over time.
MEAN_OVER_FLOOR = 1.5  # For steady noise, after the smoothing.
SUBTRACTED = 3.5  # Times the noise's mean power, which its own peaks seldom reach.
RUMBLE_BINS = 2  # What is slower than a frame comes and goes by chance, as if it were a sound.
DEEPEST = 1e-4  # Of the loudest frequency. Below it lies what a codec has left empty.


class Separated(NamedTuple):
    foreground: np.ndarray
    floor: np.ndarray
    """Its amplitudes, from 0 Hz to half the sample rate."""
    floor_rms: float
    contrast_db: float
    """How far the loud moments rise over the floor, at the frequency where that is most."""


def separated(samples: np.ndarray) -> Separated:
    if (size := min(LONGEST_FFT, len(samples) // FEWEST_FRAMES // 2 * 2)) < 16:
        return Separated(samples, np.ones(2), 0.0, 0.0)
    spectrum = scipy.signal.stft(samples, nperseg=size, boundary="even")[2]
    power = scipy.ndimage.uniform_filter(np.abs(spectrum) ** 2, 3, float).clip(1e-30)
    floor, loud = np.quantile(power[:, 1:-2], [FLOOR, LOUD], axis=1)
    contrast = (loud / (floor + DEEPEST * loud[RUMBLE_BINS:].max()))[RUMBLE_BINS:].max()
    # A tone that fills the cut-out stands out from the frequencies beside it.
    beside = scipy.ndimage.median_filter(floor, size // 16 | 1, mode="nearest")
    floor = MEAN_OVER_FLOOR * np.minimum(floor, 2 * beside)
    gains = np.sqrt((1 - SUBTRACTED * floor[:, None] / power).clip(0))
    # A lone peak of the noise would be the same blip in every mixture, and so a cue.
    gains *= scipy.ndimage.uniform_filter(power / floor[:, None], 5) > SUBTRACTED * 0.75
    gains[:RUMBLE_BINS] = 0
    foreground = scipy.signal.istft(spectrum * gains, nperseg=size)[1][: len(samples)]
    floor_rms = np.sqrt(floor.sum() * 4 / 3)  # Hann's window spreads a frequency over 1.5 bins.
    return Separated(foreground, np.sqrt(floor), float(floor_rms), float(10 * np.log10(contrast)))
