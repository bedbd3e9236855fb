"""A window's events, (events, 3) of onset, offset and class, as the losses need them."""

import numpy as np

from sed.config import System


def joined(events: np.ndarray) -> np.ndarray:
    """Same-class events that overlap or touch become one, as they do in preparation."""
    result: list[list[float]] = []
    for onset, offset, label in sorted(events.tolist(), key=lambda event: (event[2], event[0])):
        if result and result[-1][2] == label and onset <= result[-1][1] + 1e-9:
            result[-1][1] = max(result[-1][1], offset)
        else:
            result.append([onset, offset, label])
    return np.array(result).reshape(-1, 3)


def together(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The events of two mixed clips. Those of a corpus that keeps overlaps apart stay apart."""
    both = np.concatenate([ours, theirs])
    return joined(both) if len(joined(ours)) + len(joined(theirs)) == len(both) else both


def cut_events(events: np.ndarray, start: float, stop: float) -> np.ndarray:
    """The parts of (events, 3) between `start` and `stop`, timed from `start`."""
    cut = np.column_stack([events[:, :2].clip(start, stop) - start, events[:, 2]])
    return cut[cut[:, 1] - cut[:, 0] > 1e-6]


def frame_targets(events: np.ndarray, system: System, classes: int) -> np.ndarray:
    """(frames, classes). Onsets are floored and offsets ceiled."""
    targets = np.zeros((system.frames, classes), np.float32)
    first = np.floor(events[:, 0] / system.frame_seconds + 1e-6).astype(int)
    last = np.ceil(events[:, 1] / system.frame_seconds - 1e-6).astype(int)
    for start, stop, label in zip(first, last, events[:, 2].astype(int), strict=True):
        targets[start:stop, label] = 1
    return targets
