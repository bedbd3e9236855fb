"""Arithmetic on samples: scaling, mixing channels, resampling, and telling signal from none."""

from collections.abc import Iterable, Iterator

import numpy as np
import soxr

BLOCK_FRAMES = 1 << 17
MEND = "copy it again, or re-encode it to keep what is there"
RESAMPLER_BACKLOG = 1600  # Samples, at the lower rate, that soxr may hold.

MIX_SECONDS, MOST_MIX_SAMPLES = 0.5, 48_000  # How often channels are checked for cancelling,
MIX_STRIDE = 7  # and on every how many samples.
# They cancel if their sum keeps less of their energy than this: so far, or in one stretch.
KEPT_SO_FAR, KEPT_IN_STRETCH = 0.1, 0.01

STEP = 2.0**-15  # One step of 16-bit audio.
LEVEL_SAMPLES = 256
RINGING_SAMPLES = 640


def as_float(samples: np.ndarray) -> np.ndarray:
    """Float32, with the full scale of integers from -1 to 1."""
    if samples.dtype.kind == "f":
        return samples.astype(np.float32, copy=False)
    half = 2.0 ** (8 * samples.dtype.itemsize - 1)
    if samples.dtype == np.int16:
        return np.multiply(samples, 1 / half, dtype=np.float32)
    return (samples / half - (samples.dtype.kind == "u")).astype(np.float32)


class Resampler:
    """The same samples come out however the input is cut into blocks."""

    def __init__(self, rate: float, target: int, channels: int = 1) -> None:
        self.stream = None if rate == target else soxr.ResampleStream(rate, target, channels)

    def push(self, block: np.ndarray, last: bool = False) -> np.ndarray:
        if self.stream is None:
            return block
        return self.stream.resample_chunk(np.ascontiguousarray(block), last)


class Downmix:
    """The mean of the channels. Where that would cancel, some are first turned upside down.

    It decides on a fixed grid and looks only back, so a stream gives the samples of a file.
    """

    def __init__(self, rate: float) -> None:
        self.size = min(round(MIX_SECONDS * rate), MOST_MIX_SAMPLES)
        self.held: np.ndarray | None = None
        self.together = self.apart = 0.0  # The energy of the sum, and the sum of the energies.

    def push(self, block: np.ndarray, last: bool = False) -> np.ndarray:
        """(frames, channels) to (frames,)."""
        if block.shape[1] == 1:
            return block[:, 0] + 0  # This makes -0 into 0, as the stored hashes of samples have it.
        if self.held is not None:
            block = np.concatenate([self.held, block])
        ready = len(block) if last else len(block) - len(block) % self.size
        block, self.held = block[:ready], block[ready:].copy()
        # Adding columns is several times quicker than a mean over so short an axis.
        total = block[:, 0] + 0
        for column in block.T[1:]:
            total += column
        for start in range(0, ready, self.size):
            stretch = block[start : start + self.size]
            if (signs := self._signs(stretch)) is not None:
                total[start : start + self.size] = (stretch * signs).sum(axis=1)
        return total / block.shape[1]

    def _signs(self, stretch: np.ndarray) -> np.ndarray | None:
        some = stretch[::MIX_STRIDE].T.astype(float, order="C")
        some -= some.mean(axis=1, keepdims=True)
        covariance = some @ some.T
        together, apart = covariance.sum(), covariance.trace()
        self.together, self.apart = self.together + together, self.apart + apart
        here = len(stretch) == self.size and together < KEPT_IN_STRETCH * apart
        if not (here or self.together < KEPT_SO_FAR * self.apart):
            return None
        signs = np.where(covariance[covariance.diagonal().argmax()] < 0, -1, 1)
        return (signs * signs[0]).astype(np.float32)


class ToMono:
    """Blocks (frames, channels) at `rate` to blocks (samples,) at `target`."""

    def __init__(self, rate: float, target: int) -> None:
        self.downmix, self.resampler = Downmix(rate), Resampler(rate, target)
        self.rate, self.target, self.frames, self.channels = rate, target, 0, 1

    @property
    def seconds(self) -> float:
        return self.frames / self.rate

    def latency(self, channels: int) -> float:
        """The most seconds of audio that it holds back."""
        resampling = (
            RESAMPLER_BACKLOG / min(self.rate, self.target) if self.rate != self.target else 0
        )
        return resampling + (self.downmix.size / self.rate if channels > 1 else 0)

    def push(self, block: np.ndarray) -> np.ndarray:
        self.frames, self.channels = self.frames + len(block), block.shape[1]
        return self.resampler.push(self.downmix.push(block))

    def flush(self) -> np.ndarray:
        rest = self.downmix.push(np.zeros((0, self.channels), np.float32), last=True)
        return self.resampler.push(rest, last=True)

    def convert(self, blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """A whole recording."""
        yield from map(self.push, blocks)
        yield self.flush()


def has_signal(samples: np.ndarray) -> bool:
    """False for silence, a constant or a ramp, even with 16-bit rounding or dither."""
    middle = len(samples) // 2
    edge = min(RINGING_SAMPLES, len(samples) // 4)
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
