"""The annotated regions of a training window. Ranges are (ranges, 3), as its events are."""

import numpy as np

from sed.config import System
from sed.data.targets import cut_events, frames_touched, joined


def known_in(
    ranges: np.ndarray, start: float, seconds: float, classes: int, system: System
) -> np.ndarray:
    """A recording's ranges in the window that holds `seconds` from `start`, by single classes.

    A range of every class has the number after the last class. The padding is known to be silent
    for the classes that were listened for up to it.
    """
    cut = cut_events(ranges, start, start + seconds)
    general = cut[:, 2] == classes
    each = np.repeat(cut[general], classes, axis=0)
    each[:, 2] = np.tile(np.arange(classes), general.sum())
    known = np.concatenate([cut[~general], each])
    known[known[:, 1] > seconds - system.frame_seconds / 2, 1] = system.window_seconds
    return joined(known)


def known_frames(known: np.ndarray, system: System, classes: int) -> np.ndarray:
    """(frames, classes), true where a frame's middle lies in a range."""
    middles = (np.arange(system.frames) + 0.5) * system.frame_seconds
    steps, columns = np.zeros((system.frames + 1, classes), np.int32), known[:, 2].astype(int)
    np.add.at(steps, (np.searchsorted(middles, known[:, 0]), columns), 1)
    np.add.at(steps, (np.searchsorted(middles, known[:, 1]), columns), -1)
    return steps[:-1].cumsum(axis=0) > 0


def reach_of(events: np.ndarray, known: np.ndarray, system: System) -> np.ndarray:
    """The events with the earliest onsets and latest offsets that (frames, classes) `known` allows.

    An event that a range's edge cuts may go on for as long as its class is unknown.
    """
    reach, step = events.copy(), system.frame_seconds
    for row, first, stop in zip(reach, *frames_touched(events, system), strict=True):
        heard = np.concatenate([[-1], np.flatnonzero(known[:, int(row[2])]), [system.frames]])
        first, stop = min(first, system.frames), min(stop, system.frames)
        if (earliest := heard[heard < first].max() + 1) < first:
            row[0] = earliest * step
        if (latest := heard[heard >= stop].min()) > stop:
            row[1] = latest * step
    return reach


def known_stretches(ranges: np.ndarray, window: float) -> list[list[float]]:
    """The starts and stops of where anything is known. Ranges that one window holds count once."""
    stretches: list[list[float]] = []
    for start, stop, _ in joined(ranges * [1, 1, 0]).tolist():
        if stretches and stop - stretches[-1][0] <= window:
            stretches[-1][1] = stop
        else:
            stretches.append([start, stop])
    return stretches
