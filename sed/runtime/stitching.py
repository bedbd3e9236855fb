"""Joining windows. Each speaks for the audio up to the middle of its overlap with the next."""

from collections.abc import Iterable, Iterator

import numpy as np
from scipy.optimize import linear_sum_assignment

from sed.config import System
from sed.runtime.outputs import CLASS, OFFSET, ONSET, SCORE, Outputs, iou
from sed.runtime.windows import Window

SAME_EVENT_IOU = 0.3


def stitch(heard: Iterable[tuple[Window, Outputs]], system: System) -> Iterator[Outputs]:
    """Yield a recording's pieces, each as soon as no later window can change it."""
    pairs = iter(heard)
    window, outputs = next(pairs)
    step, done, pending = system.frame_seconds, 0, outputs.proposals
    for following, later in pairs:
        start, stop = following.first_frame, window.first_frame + system.frames
        seam, frames, finished = (start + stop) // 2, None, None
        if outputs.frames is not None:
            frames = outputs.frames[done - window.first_frame : seam - window.first_frame]
        if pending is not None and later.proposals is not None:
            placed = later.proposals + np.array([start * step, start * step, 0, 0])
            finished, pending = _join(pending, placed, start * step, seam * step, stop * step)
        yield Outputs(frames, finished, outputs.tags)
        window, outputs, done = following, later, seam
    frames = None if outputs.frames is None else outputs.frames[done - window.first_frame :]
    yield Outputs(frames, pending, outputs.tags)


def _join(
    left: np.ndarray, right: np.ndarray, start: float, seam: float, stop: float
) -> tuple[np.ndarray, np.ndarray]:
    """Pair the proposals that agree from `start` to `stop`, the audio that both windows heard.

    Return those that end before the seam, and those still open.
    """
    agreement = iou(left[:, :2].clip(start, stop), right[:, :2].clip(start, stop))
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
