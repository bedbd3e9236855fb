"""Arithmetic on samples."""

import numpy as np

STEP = 2.0**-15  # One step of 16-bit audio.
LEVEL_SAMPLES = 256
RINGING_SECONDS = 0.04


def has_signal(samples: np.ndarray, sample_rate: int) -> bool:
    """False for silence, a constant or a ramp, even with 16-bit rounding or dither."""
    middle = len(samples) // 2
    edge = min(round(RINGING_SECONDS * sample_rate), len(samples) // 4)
    inner = samples[edge : len(samples) - edge]
    if len(inner) < 3:
        return False
    if _levels(inner[middle - edge :][:LEVEL_SAMPLES]).max() > STEP:  # The usual, quick answer.
        return True
    # Resampling makes an offset ring where the recording starts and ends.
    levels = _levels(inner if np.abs(inner).max() > 2 * STEP else samples)
    is_rounding = levels.max() < 0.35 * STEP
    is_dither = levels.max() < min(STEP, 2 * np.median(levels))
    return not (is_rounding or is_dither)


def _levels(samples: np.ndarray) -> np.ndarray:
    """The RMS of each short stretch about its own straight line."""
    size = min(LEVEL_SAMPLES, len(samples))
    whole = samples[: len(samples) // size * size]
    stretches = np.concatenate([whole, samples[-size:]], dtype=float).reshape(-1, size)
    slope = np.arange(size) - (size - 1) / 2
    stretches -= stretches.mean(axis=1, keepdims=True)
    stretches -= np.outer(stretches @ slope / (slope @ slope), slope)
    return np.sqrt(np.square(stretches).mean(axis=1))
