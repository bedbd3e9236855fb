"""A window's events, (events, 3) of onset, offset and class, as the losses need them."""

import numpy as np

from sed.config import System
from sed.data.sources import cut_events


def joined(events: np.ndarray) -> np.ndarray:
    """Same-class events that overlap or touch become one, as they do in preparation."""
    result: list[list[float]] = []
    for onset, offset, label in sorted(events.tolist(), key=lambda event: (event[2], event[0])):
        if result and result[-1][2] == label and onset <= result[-1][1] + 1e-9:
            result[-1][1] = max(result[-1][1], offset)
        else:
            result.append([onset, offset, label])
    return np.array(result).reshape(-1, 3)


def rolled(events: np.ndarray, seconds: float, period: float) -> np.ndarray:
    """Shifted circularly: an event that leaves at one end comes in at the other."""
    if not seconds:
        return events
    start = -seconds % period
    twice = np.concatenate([events, events + np.array([period, period, 0])])
    return cut_events(joined(twice), start, start + period)


def blanked(events: np.ndarray, start: float, stop: float) -> np.ndarray:
    """Without what lies between `start` and `stop`."""
    if start == stop:
        return events
    after = cut_events(events, stop, np.inf) + np.array([stop, stop, 0])
    return np.concatenate([cut_events(events, 0, start), after])


def frame_targets(events: np.ndarray, system: System, classes: int) -> np.ndarray:
    """(frames, classes). Onsets are floored and offsets ceiled."""
    targets = np.zeros((system.frames, classes), np.float32)
    first = np.floor(events[:, 0] / system.frame_seconds + 1e-6).astype(int)
    last = np.ceil(events[:, 1] / system.frame_seconds - 1e-6).astype(int)
    for start, stop, label in zip(first, last, events[:, 2].astype(int), strict=True):
        targets[start:stop, label] = 1
    return targets
