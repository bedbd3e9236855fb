"""Arithmetic on stretches of time, shared by preparation, detection and scoring. NumPy only."""

import numpy as np


def keyed(group: np.ndarray, time: np.ndarray) -> np.ndarray:
    """Keys that sort by group, then by time. NumPy orders complex numbers so, with no rounding."""
    keys = np.empty(np.broadcast(group, time).shape, complex)
    keys.real, keys.imag = group, time  # `1j * time` would make NaN of an infinite time.
    return keys


def touching(
    group: np.ndarray, onset: np.ndarray, offset: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find the chains of intervals that share a group's number and overlap or touch.

    Returns the order that sorts the intervals by group and onset, and the places in that order at
    which a chain begins, as `np.maximum.reduceat` takes them.
    """
    order = np.lexsort((onset, group))
    reach = np.maximum.accumulate(keyed(group, offset)[order])
    begins = np.ones(len(order), bool)
    begins[1:] = keyed(group, onset)[order[1:]] > reach[:-1]
    return order, np.flatnonzero(begins)


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union of (..., 2 or more) arrays that begin with onset and offset.

    The leading axes broadcast, so `iou(a[:, None], b)` sets each row of `a` against each of `b`.
    """
    shared = (np.minimum(a[..., 1], b[..., 1]) - np.maximum(a[..., 0], b[..., 0])).clip(0)
    union = (a[..., 1] - a[..., 0]) + (b[..., 1] - b[..., 0]) - shared
    return shared / union.clip(1e-9)


def means_between(
    values: np.ndarray, onsets: np.ndarray, offsets: np.ndarray, edges: np.ndarray
) -> np.ndarray:
    """The means, between neighbouring `edges`, of (intervals, channels) `values`, in float32.

    The intervals are in order and do not overlap. Outside them every value is 0.
    """
    if not len(values):
        return np.zeros((len(edges) - 1, values.shape[1]), np.float32)
    lengths = offsets - onsets
    areas = values * lengths[:, None]
    at = (np.searchsorted(onsets, edges, "right") - 1).clip(0)
    left = lengths[at] - (edges - onsets[at]).clip(0, lengths[at])
    integrals = areas.cumsum(0)[at] - values[at] * left[:, None]
    return (np.diff(integrals, axis=0) / np.diff(edges)[:, None]).astype(np.float32)


def runs_above(scores: np.ndarray, thresholds: float | np.ndarray, times: np.ndarray) -> np.ndarray:
    """The runs of (frames, classes) scores above one threshold, or one for each class.

    `times` has the (frames + 1,) edges of the frames. Returns (runs, 4): onset, offset, class and
    highest score, by class and then by onset.
    """
    frames, classes = scores.shape
    active = np.zeros((classes, frames + 2), bool)
    active[:, 1:-1] = (scores > thresholds).T
    labels, edges = np.divmod(np.flatnonzero(np.diff(active)), frames + 1)
    lengths = edges[1::2] - edges[::2]
    peaks = np.maximum.reduceat(scores.T[active[:, 1:-1]], np.cumsum(lengths) - lengths)
    return np.column_stack([times[edges[::2]], times[edges[1::2]], labels[::2], peaks])
