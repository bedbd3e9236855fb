"""Cutting audio into overlapping windows as it arrives. They start on the grid of frames."""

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
    last: bool = False


class WindowCutter:
    """Windows that are `hop` frames apart. The last one is moved back, to be full of audio."""

    def __init__(self, system: System, hop: int) -> None:
        self.system, self.hop = system, hop
        self.frame_samples = system.frame_seconds * system.sample_rate
        self.held: list[np.ndarray] = []
        self.dropped = self.count = self.frame = 0

    def push(self, samples: np.ndarray) -> list[Window]:
        self.held.append(samples)
        self.count += len(samples)
        windows = []
        while window := self._next():
            windows.append(window)
            self.frame += self.hop
        return windows

    def flush(self) -> Window:
        back = math.ceil((self.count - self.system.window_samples) / self.frame_samples)
        samples = self._from(first := max(0, min(self.frame, back)))
        return Window(first, len(samples) / self.system.sample_rate, samples, last=True)

    def _next(self) -> Window | None:
        system = self.system
        if system.fits_window((self.count - self._sample(self.frame)) / system.sample_rate):
            return None
        samples = self._from(self.frame)[: system.window_samples]
        return Window(self.frame, system.window_seconds, samples)

    def _sample(self, frame: int) -> int:
        return round(frame * self.frame_samples)

    def _from(self, frame: int) -> np.ndarray:
        """The samples from `frame` on. Those before it are forgotten."""
        joined = self.held[0] if len(self.held) == 1 else np.concatenate(self.held)
        start = max(self.dropped, self._sample(frame))
        self.held, self.dropped = [joined[start - self.dropped :]], start
        return self.held[0]


class EagerCutter(WindowCutter):
    """A window ends every `hop` frames. At first they hold what audio there is."""

    def _next(self) -> Window | None:
        stop = self.frame + self.hop
        if self.count < self._sample(stop):
            return None
        first = max(0, stop - self.system.frames)
        samples = self._from(first)[: self._sample(stop) - self._sample(first)]
        return Window(first, (stop - first) * self.system.frame_seconds, samples)

    def flush(self) -> Window:
        first = max(0, math.ceil(self.count / self.frame_samples - 1e-6) - self.system.frames)
        samples = self._from(first)
        return Window(first, len(samples) / self.system.sample_rate, samples, last=True)


def hop_frames(system: System, overlap: float) -> int:
    return min(system.frames - 1, max(1, round(system.frames * (1 - overlap))))


def cut_windows(blocks: Iterable[np.ndarray], system: System, overlap: float) -> Iterator[Window]:
    cutter = WindowCutter(system, hop_frames(system, overlap))
    for block in blocks:
        yield from cutter.push(block)
    yield cutter.flush()
