"""A window's events as the losses need them.

They are (events, 3) of onset, offset and class, or (events, 4) with a confidence after those.
"""

from itertools import pairwise

import numpy as np

from sed.config import System
from sed.events import LIKELY
from sed.intervals import touching


def joined(events: np.ndarray) -> np.ndarray:
    """Same-class events that overlap or touch become one, with the best confidence of them."""
    result: list[list[float]] = []
    for event in sorted(events.tolist(), key=lambda event: (event[2], event[0])):
        if result and result[-1][2] == event[2] and event[0] <= result[-1][1] + 1e-9:
            result[-1][1:] = map(max, result[-1][1:], event[1:])
        else:
            result.append(event)
    return np.array(result).reshape(-1, events.shape[1])


def together(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The events of two mixed clips. Those of a corpus that keeps overlaps apart stay apart."""
    both = np.concatenate([ours, theirs])
    return joined(both) if len(joined(ours)) + len(joined(theirs)) == len(both) else both


def whole_events(events: np.ndarray) -> np.ndarray:
    """For a decoder. Soft labels often come a second at a time, and are joined.

    A run of likely rows is one event, and so is a run of unlikely ones, at its mean confidence.
    """
    if (events[:, 3] == 1).all():
        return events
    onset, offset, label, confidence = events[events[:, 3] > 0].T
    order, first = touching(2 * label + (confidence > LIKELY), onset - 1e-9, offset)
    lengths = (offset - onset)[order]
    mean = np.add.reduceat(lengths * confidence[order], first) / np.add.reduceat(lengths, first)
    ends = np.maximum.reduceat(offset[order], first)
    return np.column_stack([onset[order[first]], ends, label[order[first]], mean])


def cut_events(events: np.ndarray, start: float, stop: float) -> np.ndarray:
    """The parts of the events between `start` and `stop`, timed from `start`."""
    cut = np.column_stack([events[:, :2].clip(start, stop) - start, events[:, 2:]])
    return cut[cut[:, 1] - cut[:, 0] > 1e-6]


def frames_touched(events: np.ndarray, system: System) -> tuple[np.ndarray, np.ndarray]:
    """Each event's first frame and the one after its last: onsets floored, offsets ceiled."""
    first = np.floor(events[:, 0] / system.frame_seconds + 1e-6).astype(int)
    return first, np.ceil(events[:, 1] / system.frame_seconds - 1e-6).astype(int)


def nearest_frames(events: np.ndarray, system: System) -> tuple[np.ndarray, np.ndarray]:
    """As `frames_touched`, with the edges rounded. Each event has a frame at least.

    Of two certain events that would run together, the longer gives up a frame.
    """
    edges = events[:, :2] / system.frame_seconds
    middle = np.floor(edges.mean(1)).astype(int)
    first = np.minimum(np.ceil(edges[:, 0] - 0.5).astype(int), middle)
    stop = np.maximum(np.ceil(edges[:, 1] - 0.5).astype(int), middle + 1)
    certain = np.flatnonzero((events[:, 3:] == 1).all(1))
    for a, b in pairwise(certain[np.lexsort((edges[certain, 0], events[certain, 2]))]):
        if events[a, 2] == events[b, 2] and stop[a] == first[b]:
            if stop[a] - first[a] >= max(2, stop[b] - first[b]):
                stop[a] -= 1
            elif stop[b] - first[b] >= 2:
                first[b] += 1
    return first, stop


def frame_targets(events: np.ndarray, system: System, classes: int) -> np.ndarray:
    """(frames, classes). Where soft labels share a frame, the highest counts."""
    targets = np.zeros((system.frames, classes), np.float32)
    frames_of = frames_touched if system.frame_labels == "touched" else nearest_frames
    for event, start, stop in zip(events.tolist(), *frames_of(events, system), strict=True):
        covered = targets[start:stop, int(event[2])]
        np.maximum(covered, event[3] if len(event) > 3 else 1, out=covered)
    return targets


def padded_events(events: list[np.ndarray], most: int, window: float) -> np.ndarray:
    """(clips, most, 4), in fractions of the window, and padded with the whole of it."""
    table = np.tile(np.array([0, window, 0, 1], np.float32), (len(events), most, 1))
    for rows, own in zip(table, events, strict=True):
        rows[: len(own)] = own
    table[..., :2] /= window
    return table
