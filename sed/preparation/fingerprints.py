"""Acoustic fingerprints: about a kilobyte that outlasts the re-encoding of a recording.

The fine structure of a spectrum is as good as random, even for noise of one colour, and no gain,
filter or delay changes it: its bits show that two recordings share a waveform. A coarse spectrum
and spectrogram show whether one has a sound that the other lacks. `copies` compares them.
"""

import base64
import struct
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
import soxr
from scipy import fft
from scipy.ndimage import uniform_filter1d

from sed import __version__
from sed.cache import digest, file_identity, recall, remember
from sed.errors import UserError
from sed.formats.audio import AudioSource, probe_audio, stream_audio
from sed.formats.audio.samples import has_signal

# Models store fingerprints, so any change to these makes a new version of heard.json.
HEAD_SECONDS = 20  # The spectrum is that of so much sound from the start.
RATE = 8000
PAIRS = np.r_[12:268, 268:780:2]  # A bit compares the halves of 4 Hz, from 48 to 3,120 Hz.
SPECTRUM_BANDS = 128  # Of 24 Hz each.
KILOHERTZ = (
    0.1,
    0.25,
    0.45,
    0.7,
    1,
    1.4,
    1.9,
    2.4,
    3,
    3.6,
    4.4,
    5.6,
    7.2,
    9.9,
    14,
    19,
    43,
    86,
    172,
)
HOP_SECONDS = 0.02
MOST_COLUMNS = 64
LEAST_COLUMN_SECONDS = 0.06
HEADER = struct.Struct(f"<dB{len(PAIRS) // 8}s{len(PAIRS) // 8}s{SPECTRUM_BANDS}s")


@dataclass(frozen=True)
class Fingerprint:
    """Levels are bytes, in half decibels below the loudest."""

    seconds: float
    bands: int
    bits: bytes
    audible: bytes
    """A mask of the bits that lie where the recording has sound."""
    spectrum: bytes
    spectrogram: bytes
    """(columns, bands): peak levels, over the whole recording."""

    def as_text(self) -> str:
        header = HEADER.pack(self.seconds, self.bands, self.bits, self.audible, self.spectrum)
        return base64.b64encode(zlib.compress(header + self.spectrogram)).decode()

    @classmethod
    def from_text(cls, text: str | bytes) -> Self:
        packed = zlib.decompress(base64.b64decode(text))
        seconds, bands, bits, audible, spectrum = HEADER.unpack_from(packed)
        return cls(seconds, bands, bits, audible, spectrum, packed[HEADER.size :])


def column_seconds(seconds: float) -> float:
    return max(LEAST_COLUMN_SECONDS, seconds / MOST_COLUMNS)


def decibels(levels: bytes) -> np.ndarray:
    return np.frombuffer(levels, np.uint8) / -2


def fingerprint_of(source: AudioSource, whole: bool = True) -> Fingerprint | None:
    """Of the recording, or of its start only. It is computed once, and remembered."""
    key = digest([__version__, file_identity(source.path), _options(source)])
    text = recall(f"{key} {whole}")
    if text is None:
        info = probe_audio(source)
        short = info.duration <= HEAD_SECONDS
        blocks = stream_audio(
            source, info.sample_rate, stop=None if whole or short else HEAD_SECONDS
        )
        found = fingerprint(blocks, info.sample_rate)
        text = found.as_text().encode() if found else b""
        for extent in (True, False) if short else (whole,):
            remember(f"{key} {extent}", text)
    return Fingerprint.from_text(text) if text else None


def try_fingerprint(source: AudioSource, whole: bool = True) -> Fingerprint | None:
    """Missing and damaged audio has none. It is reported where it is probed or dumped."""
    try:
        return fingerprint_of(source, whole)
    except (UserError, OSError):
        return None


def _options(source: AudioSource) -> dict[str, object]:
    """What picks the samples out of the file, such as a channel."""
    return {name: value for name, value in vars(source).items() if name != "path"}


def fingerprint(blocks: Iterable[np.ndarray], rate: int) -> Fingerprint | None:
    """Of mono blocks [samples]. Silence has none, and so is a copy of nothing."""
    hop, head_length = max(1, round(HOP_SECONDS * rate)), HEAD_SECONDS * rate
    head, rest = np.zeros(0, np.float32), np.zeros(hop, np.float32)
    powers, length, sounding = [], 0, False
    for block in blocks:
        length += len(block)
        sounding = sounding or has_signal(block)
        if len(head) < head_length:
            start = 0 if len(head) else np.argmax(np.r_[np.abs(block) > 1e-6, True])
            head = np.concatenate([head, block[start:]])[:head_length]
        rest = np.concatenate([rest, block])
        if len(rest) >= 2 * hop:
            powers.append(_band_powers(rest, hop, rate))
            rest = rest[hop * len(powers[-1]) :]
    if not sounding:
        return None
    power = np.concatenate([*powers, _band_powers(np.pad(rest, (0, 2 * hop)), hop, rate)])
    # Peaks of a moving average: a delay can pass one to the next column, but not change it.
    starts = np.arange(0, length, column_seconds(length / rate) * rate) / hop
    smooth = uniform_filter1d(power, 5, axis=0, mode="constant")
    peaks = np.maximum.reduceat(smooth, starts[:MOST_COLUMNS].round().astype(int), axis=0)
    halves = _fine_spectrum(soxr.resample(head, rate, RATE, "LQ"))
    low, high = halves[PAIRS].T
    audible = low + high > 1e-4 * np.quantile(low + high, 0.9)
    return Fingerprint(
        length / rate,
        peaks.shape[1],
        np.packbits((low > high) & audible).tobytes(),
        np.packbits(audible).tobytes(),
        _levels(halves[PAIRS[0] :][: 6 * SPECTRUM_BANDS].reshape(SPECTRUM_BANDS, -1).sum(1)),
        _levels(peaks),
    )


def _band_powers(samples: np.ndarray, hop: int, rate: int) -> np.ndarray:
    """(frames, bands). The squares of half-overlapping sine windows add up to one."""
    window = np.sin(np.pi * (np.arange(2 * hop) + 0.5) / (2 * hop)).astype(np.float32)
    frames = np.lib.stride_tricks.sliding_window_view(samples, 2 * hop)[::hop]
    # Resampling spoils the last tenth below the Nyquist frequency.
    edges = [round(2000 * edge * hop / rate) for edge in KILOHERTZ if 1000 * edge <= 0.45 * rate]
    edges = edges if len(edges) > 1 else [1, hop + 1]
    power = np.abs(fft.rfft(frames * window)[:, : edges[-1]]) ** 2
    return np.add.reduceat(power, edges[:-1], axis=1)


def _fine_spectrum(samples: np.ndarray) -> np.ndarray:
    """(pairs, 2): the power in bands of 2 Hz."""
    samples = np.diff(samples, prepend=samples[:1], append=np.float32(0))[:-1]
    # Levelled over time, so that one loud sound does not speak for the whole recording.
    power = np.square(samples, dtype=float)
    for _ in range(2):
        power = uniform_filter1d(power, RATE // 10)
    levelled = samples / np.sqrt(power + 1e-4 * power.max(initial=0) + 1e-30)
    # Cut off sharply, a hum would spread into the same pattern in every recording of it.
    fade = np.hanning(2 * min(RATE // 5, len(samples) // 4))
    levelled *= np.insert(fade, len(fade) // 2, np.ones(len(samples) - len(fade)))
    spectrum = np.abs(fft.rfft(levelled.astype(np.float32), HEAD_SECONDS * RATE)[:-1]) ** 2
    return spectrum.reshape(-1, 2, 2 * HEAD_SECONDS).sum(2)


def _levels(power: np.ndarray) -> bytes:
    below = -20 * np.log10(np.maximum(power / max(power.max(), 1e-30), 1e-12))
    return below.round().astype(np.uint8).tobytes()
