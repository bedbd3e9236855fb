"""Cutting audio into overlapping windows as it arrives, and stitching their outputs together.

Windows start on the grid of frames. Each speaks for the audio up to the middle of its overlap with
the next.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import starmap

import numpy as np

from sed.config import System
from sed.intervals import iou
from sed.runtime.outputs import CLASS, OFFSET, ONSET, SCORE, Outputs, as_frames


@dataclass(frozen=True)
class Window:
    first_frame: int
    seconds: float
    """The audio in it. The last window may hold less than its length, or up to a frame more."""
    samples: np.ndarray
    last: bool = False


SAME_EVENT_IOU = 0.3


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
    return max(1, min(system.frames - 1, round(system.frames * (1 - overlap))))


def cut_windows(blocks: Iterable[np.ndarray], system: System, overlap: float) -> Iterator[Window]:
    cutter = WindowCutter(system, hop_frames(system, overlap))
    for block in blocks:
        yield from cutter.push(block)
    yield cutter.flush()


class Stitcher:
    """Gives each piece of a recording as soon as no later window can change it."""

    def __init__(self, system: System) -> None:
        self.system, self.done = system, 0
        self.previous: tuple[int, Outputs] | None = None  # Its first frame, and what it left open.

    def push(self, window: Window, outputs: Outputs) -> Outputs:
        start, step = window.first_frame, self.system.frame_seconds
        first, before = self.previous or (0, None)
        stop = first + self.system.frames
        seam = 0 if before is None else (start + stop) // 2
        if outputs.frames is not None:
            # However closely the last window follows, the seam lies past this one's middle.
            sure = len(outputs.frames) if window.last else (self.system.frames + 1) // 2
            frames = outputs.frames[seam - start : sure]
            if before is not None and before.frames is not None:
                frames = np.concatenate([before.frames[self.done - first : seam - first], frames])
            self.previous, self.done = (start, outputs), start + sure
            return outputs._replace(frames=frames)
        assert outputs.proposals is not None
        pending = outputs.proposals + np.array([start * step, start * step, 0, 0])
        finished = pending[:0]
        if before is not None and before.proposals is not None:
            finished, pending = _join(
                before.proposals, pending, start * step, seam * step, stop * step
            )
        self.previous = start, outputs._replace(proposals=pending)
        given = np.concatenate([finished, pending]) if window.last else finished
        return outputs._replace(proposals=given)

    def begun(self) -> np.ndarray:
        """The open proposals whose onsets no later window can move."""
        assert self.previous and self.previous[1].proposals is not None
        first, pending = self.previous[0], self.previous[1].proposals
        middle = (first + (self.system.frames + 1) // 2) * self.system.frame_seconds
        return pending[pending[:, ONSET] < middle]


class EagerStitcher:
    """Takes each window at its word up to `lookahead` frames before its end.

    A decoder's proposals become frame scores, since joining them would wait for the next window.
    """

    def __init__(self, system: System, lookahead: int) -> None:
        self.step, self.lookahead, self.done = system.frame_seconds, lookahead, 0

    def push(self, window: Window, outputs: Outputs) -> Outputs:
        count = math.ceil(window.seconds / self.step - 1e-6)
        frames, start = as_frames(outputs, count, self.step), self.done - window.first_frame
        frames = frames[start : count if window.last else max(start, count - self.lookahead)]
        self.done += len(frames)
        return Outputs(frames, None, outputs.tags)


def stitch(heard: Iterable[tuple[Window, Outputs]], system: System) -> Iterator[Outputs]:
    """One recording's pieces."""
    return starmap(Stitcher(system).push, heard)


def _join(
    left: np.ndarray, right: np.ndarray, start: float, seam: float, stop: float
) -> tuple[np.ndarray, np.ndarray]:
    """Pair the proposals that agree from `start` to `stop`, the audio that both windows heard.

    Return those that end before the seam, and those still open.
    """
    from scipy.optimize import linear_sum_assignment  # Slow to import; frame models never need it.

    agreement = iou(left[:, None, :2].clip(start, stop), right[:, :2].clip(start, stop))
    agreement *= (left[:, None, CLASS] == right[:, CLASS]) & (agreement >= SAME_EVENT_IOU)
    gains = agreement * left[:, None, SCORE] * right[:, SCORE]
    rows, columns = linear_sum_assignment(gains, maximize=True)
    real = gains[rows, columns] > 0
    rows, columns = rows[real], columns[real]
    a, b = left[rows], right[columns]
    before = (a[:, OFFSET].clip(max=seam) - a[:, ONSET]).clip(1e-9)
    after = (b[:, OFFSET] - b[:, ONSET].clip(seam)).clip(1e-9)
    paired = np.column_stack(
        [
            np.where(a[:, ONSET] < seam, a[:, ONSET], b[:, ONSET]),
            np.where(b[:, OFFSET] > seam, b[:, OFFSET], a[:, OFFSET]),
            a[:, CLASS],
            (before * a[:, SCORE] + after * b[:, SCORE]) / (before + after),
        ]
    )
    left, right = np.delete(left, rows, axis=0), np.delete(right, columns, axis=0)
    ours = np.concatenate(
        [left[left[:, :2].mean(1) < seam], paired, right[right[:, :2].mean(1) >= seam]]
    )
    ours = ours[ours[:, OFFSET] > ours[:, ONSET]]
    return ours[ours[:, OFFSET] <= seam], ours[ours[:, OFFSET] > seam]
