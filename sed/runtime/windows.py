"""Cutting a stream of audio into overlapping windows."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from sed.config import System


@dataclass(frozen=True)
class Window:
    first_frame: int
    seconds: float
    """The audio in it. The last window may hold less than its length, or up to a frame more."""
    samples: np.ndarray


def cut_windows(blocks: Iterable[np.ndarray], system: System, overlap: float) -> Iterator[Window]:
    """Windows start on the grid of frames. The last one is moved back, to be full of audio."""
    rate, frame_samples = system.sample_rate, system.frame_seconds * system.sample_rate
    hop = min(system.frames - 1, max(1, round(system.frames * (1 - overlap))))
    held, dropped, frame = np.zeros(0, np.float32), 0, 0

    def from_frame(first: int) -> np.ndarray:
        return held[round(first * frame_samples) - dropped :]

    for block in blocks:
        held = np.concatenate([held, block])
        while not system.fits_window(len(from_frame(frame)) / rate):
            held, dropped = from_frame(frame), round(frame * frame_samples)
            yield Window(frame, system.window_seconds, held[: system.window_samples])
            frame += hop
    if frame:
        frame = min(frame, math.ceil((dropped + len(held) - system.window_samples) / frame_samples))
    yield Window(frame, len(from_frame(frame)) / rate, from_frame(frame))
