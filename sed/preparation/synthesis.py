"""Generated stand-ins for what the field has: backgrounds, other sounds, rooms and microphones.

Pitches are shares of the sample rate, so that they suit a model of any band.
"""

import numpy as np
from numpy.random import Generator
from scipy import fft

LOWEST_HERTZ = 20
MAINS_HERTZ = (50, 60)
PITCHES = (1 / 200, 0.45)
SYLLABLES = (0.0015, 0.3)  # Their lengths, as shares of the time that there is.
MOST_HARMONICS = 12


def rms(samples: np.ndarray) -> float:
    return max(float(np.sqrt(np.mean(np.square(samples)))), 1e-9)


def at_level(samples: np.ndarray, decibels: float) -> np.ndarray:
    return samples * (10 ** (decibels / 20) / rms(samples))


def background(rng: Generator, samples: int, sample_rate: int, hum: bool = True) -> np.ndarray:
    """Steady noise of any colour, perhaps with mains hum."""
    size = fft.next_fast_len(samples, real=True)
    hertz = np.maximum(fft.rfftfreq(size, 1 / sample_rate), LOWEST_HERTZ)
    octaves = np.log2(hertz / LOWEST_HERTZ)
    # A slope from bluer than white to browner than brown, with a few broad bumps.
    bumps = rng.normal(0, rng.choice([0, 3, 8]), 6)
    decibels = rng.uniform(-7, 2) * octaves
    decibels += np.interp(octaves, np.linspace(0, octaves[-1], 6), bumps)
    spectrum = _white(rng, len(hertz)) * (10 ** (decibels / 20)).astype(np.float32)
    if hum and rng.random() < 0.35:
        spectrum += _hum(rng, size / sample_rate, len(hertz)) * np.linalg.norm(spectrum)
    sound = fft.irfft(spectrum, size)[:samples]
    if rng.random() < 0.3:  # It swells and fades, as wind or far traffic does.
        sound *= _through(10 ** (rng.normal(0, 2, 2 + samples // sample_rate // 3) / 20), samples)
    return sound


def noise_like(rng: Generator, amplitudes: np.ndarray, samples: int) -> np.ndarray:
    """Noise with these `amplitudes`, which lie evenly from 0 Hz to half the sample rate."""
    size = fft.next_fast_len(max(samples, 2), real=True)
    bins = size // 2 + 1
    return fft.irfft(_white(rng, bins) * _through(amplitudes, bins), size)[:samples]


def distractor(rng: Generator, samples: int) -> np.ndarray:
    """A bout of one syllable, in `samples` at most: calls, chirps, beeps, gusts or knocks."""
    length = max(16, int(samples * _log_uniform(rng, *SYLLABLES)))
    pitch, kind = _log_uniform(rng, *PITCHES), rng.choice(3, p=[0.5, 0.35, 0.15])
    if rng.random() < 0.3:  # Where birds and insects are.
        pitch = rng.uniform(0.1, PITCHES[1])
    bout, start = np.zeros(samples + length, np.float32), 0
    period, wobble = length * (1 + _log_uniform(rng, 0.1, 4)), rng.choice([0, 0.1, 0.4])
    seed, repeats = rng.integers(2**62), int(_log_uniform(rng, 1, 40))
    for _ in range(repeats):
        own = np.random.default_rng(seed if rng.random() > wobble else rng.integers(2**62))
        near = min(pitch * np.exp(rng.normal(0, wobble / 2)), PITCHES[1])
        syllable = (_call, _gust, _knock)[kind](own, length, near)
        bout[start : start + length] += at_level(syllable, rng.normal(0, 10 * wobble))
        end, start = start + length, start + int(period * np.exp(rng.normal(0, wobble)))
        if start >= samples:
            break
    return bout[: min(end, samples)]


def _call(rng: Generator, length: int, pitch: float) -> np.ndarray:
    """A tone that glides and perhaps trills, with any number of harmonics."""
    octaves = _through(rng.normal(0, _log_uniform(rng, 0.01, 0.6), rng.integers(2, 7)), length)
    if rng.random() < 0.4:
        octaves += _log_uniform(rng, 0.02, 0.3) * _ripple(rng, length)
    pitches = (pitch * 2**octaves).clip(max=0.49)
    phase = (2 * np.pi * (np.cumsum(pitches, dtype=float) % 1)).astype(np.float32)
    count = min(int(_log_uniform(rng, 1, MOST_HARMONICS + 1)), max(1, int(0.5 / pitch)))
    weights = rng.uniform(0.1, 1, count) / np.arange(1, count + 1) ** rng.uniform(0, 2)
    tone = sum(
        float(weight) * np.sin(n * phase) * (n * pitches < 0.5)
        for n, weight in enumerate(weights, 1)
    )
    return tone * _envelope(rng, length)


def _gust(rng: Generator, length: int, pitch: float) -> np.ndarray:
    return _band(rng, length, pitch) * _envelope(rng, length)


def _knock(rng: Generator, length: int, pitch: float) -> np.ndarray:
    decay = np.exp(-np.linspace(0, _log_uniform(rng, 4, 60), length, dtype=np.float32))
    return _band(rng, length, pitch) * decay


def _band(rng: Generator, length: int, pitch: float) -> np.ndarray:
    octaves = np.log2(np.linspace(1e-4, 0.5, 1024) / pitch) / _log_uniform(rng, 0.05, 2)
    amplitudes = 10 ** (rng.normal(0, 0.2, 1024)) / (1 + octaves**4)
    return noise_like(rng, amplitudes, length)


def _envelope(rng: Generator, length: int) -> np.ndarray:
    rise, fall = _log_uniform(rng, 0.01, 0.6), _log_uniform(rng, 0.01, 0.9)
    places = np.linspace(0, 1, length, dtype=np.float32)
    envelope = np.minimum(places / rise, (1 - places) / fall).clip(max=1)
    envelope *= _through(np.exp(rng.normal(0, rng.choice([0, 0.3, 0.8]), 12)), length)
    return envelope * (1 + rng.random() * _ripple(rng, length)) if rng.random() < 0.3 else envelope


def _ripple(rng: Generator, length: int) -> np.ndarray:
    turns = _log_uniform(rng, 2, 60)
    return np.sin(np.linspace(0, 2 * np.pi * turns, length, dtype=np.float32))


def room(rng: Generator, reverberation: float, direct_db: float) -> np.ndarray:
    """An impulse response, whose tail falls by 60 dB in `reverberation` samples.

    The direct sound has `direct_db` more energy than the tail.
    """
    length = max(2, round(reverberation))
    response = rng.standard_normal(length) * 10 ** (-3 * np.arange(length) / length)
    response[0] = np.linalg.norm(response[1:]) * 10 ** (direct_db / 20)
    return (response / np.linalg.norm(response)).astype(np.float32)


def microphone(rng: Generator) -> np.ndarray:
    """The gains of an uneven one, from 0 Hz to half the sample rate."""
    octaves = np.log2(np.linspace(1 / 256, 1, 256))
    decibels = np.interp(octaves, np.linspace(-8, 0, 7), rng.normal(0, 3, 7))
    return 10 ** ((decibels + rng.uniform(-1.5, 1.5) * (octaves + 3)) / 20)


def filtered(
    samples: np.ndarray, response: np.ndarray | None = None, gains: np.ndarray | None = None
) -> np.ndarray:
    """Through a `room` and a `microphone`. It keeps its length."""
    size = fft.next_fast_len(len(samples) + (0 if response is None else len(response)), real=True)
    spectrum = fft.rfft(samples.astype(np.float32), size)
    spectrum *= 1 if response is None else fft.rfft(response, size)
    spectrum *= 1 if gains is None else _through(gains, len(spectrum))
    return fft.irfft(spectrum, size)[: len(samples)]


def _white(rng: Generator, bins: int) -> np.ndarray:
    return rng.standard_normal(2 * bins, np.float32).view(np.complex64)


def _hum(rng: Generator, seconds: float, bins: int) -> np.ndarray:
    """The spectrum of mains hum with its harmonics, from 0 to 45 dB above the noise."""
    harmonics = np.arange(1, rng.integers(2, 14))
    places = np.rint(harmonics * rng.choice(MAINS_HERTZ) * seconds).astype(int).clip(max=bins - 1)
    strengths = rng.uniform(0.1, 1, len(harmonics)) / harmonics ** rng.uniform(0, 2)
    spectrum = np.zeros(bins, np.complex64)
    spectrum[places] = strengths * np.exp(2j * np.pi * rng.random(len(harmonics)))
    return spectrum * 10 ** (rng.uniform(0, 45) / 20) / np.linalg.norm(spectrum)


def _through(points: np.ndarray, count: int) -> np.ndarray:
    """`count` values on the line through evenly spaced points."""
    places = np.linspace(0, len(points) - 1, count)
    return np.interp(places, np.arange(len(points)), points).astype(np.float32)


def _log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())
