"""Samples that a program hands over as an array."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from sed.errors import UserError
from sed.formats.audio import HIGHEST_RATE, LOWEST_RATE, channel_columns, check_finite
from sed.formats.audio.samples import BLOCK_FRAMES, as_float

MOST_CHANNELS = 64


def as_block(audio: ArrayLike, channels: int | None = None) -> np.ndarray:
    """Float32 (frames, channels). The channel axis has `channels` if given, or else is shorter."""
    try:
        samples = np.asarray(audio)
    except ValueError:  # Such as the pair that soundfile.read returns.
        samples = np.array(None)
    if samples.dtype.kind not in "fiu" or samples.ndim not in (1, 2):
        raise UserError("give paths, or an array of samples with at most a channel axis more")
    if samples.dtype in (np.int64, np.uint64):
        raise UserError("64-bit integers have no full scale: give int16, int32 or floats")
    block = samples[:, None] if samples.ndim == 1 else samples
    if not block.size:
        return np.zeros((0, 1), np.float32)
    channels = channels or min(block.shape)
    if samples.ndim == 2 and block.shape[1] != channels:
        block = block.T
    if block.shape[1] != channels:
        raise UserError(
            f"samples of shape {samples.shape} do not have the {channels} channels so far"
        )
    if channels > MOST_CHANNELS:
        raise UserError(f"samples of shape {samples.shape} have over {MOST_CHANNELS} channels")
    return as_float(block)


def checked_rate(sample_rate: float | None) -> float:
    if sample_rate is None or not LOWEST_RATE <= sample_rate <= HIGHEST_RATE:
        raise UserError(f"samples need their sample_rate, from {LOWEST_RATE} to {HIGHEST_RATE} Hz")
    return sample_rate


class ArrayRecording:
    """What `Recording` is for a file."""

    def __init__(self, audio: ArrayLike, sample_rate: float | None, channel: int | None) -> None:
        block, self.sample_rate = as_block(audio), checked_rate(sample_rate)
        if not len(block):
            raise UserError("the array of samples is empty")
        self.samples = block[:, channel_columns(channel, block.shape[1], "the array")]
        check_finite(self.samples, 0, self.sample_rate, "the array")

    @property
    def duration(self) -> float:
        return len(self.samples) / self.sample_rate

    def blocks(self, start: float = 0.0, stop: float | None = None) -> Iterator[np.ndarray]:
        end = None if stop is None else round(stop * self.sample_rate)
        samples = self.samples[round(start * self.sample_rate) : end]
        for first in range(0, len(samples), BLOCK_FRAMES):
            yield samples[first : first + BLOCK_FRAMES]
