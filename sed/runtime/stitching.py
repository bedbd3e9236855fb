"""Joining windows. Each speaks for the audio up to the middle of its overlap with the next."""

import math
from collections.abc import Iterable, Iterator
from itertools import starmap

import numpy as np

from sed.config import System
from sed.intervals import iou
from sed.runtime.outputs import CLASS, OFFSET, ONSET, SCORE, Outputs, as_frames
from sed.runtime.windows import Window

SAME_EVENT_IOU = 0.3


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
