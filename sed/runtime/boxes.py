"""Change-point sound event bounding boxes, cSEBB (Ebbers et al. 2024, arXiv:2406.04212).

A box opens at a peak, and closes at a trough, of the change in a class's scores. Neighbours merge
where the gap's lowest score is within `depth` of both their highest: as a difference, or if
`relative` as a ratio. A stream runs `advance` as it stands, and tuning runs it compiled.
"""

from collections.abc import Sequence
from math import inf

import numpy as np

# First frame, frame after the last, and mean score.
Box = tuple[int, int, float]
# An instant is its number and the sum of the scores before it. `advance` names the rest.
NEVER = (-1, 0.0)
START = (NEVER, NEVER, NEVER, NEVER, NEVER, -inf, False, 0.0, 0.0, 0.0, inf, inf)


def changes_at(instants: np.ndarray, sums: np.ndarray, half: int | np.ndarray) -> np.ndarray:
    """The `half` scores after each instant less those before, from (frames + 1, columns) sums.

    Beyond the ends the scores count as zero.
    """
    here, columns = instants[:, None], np.arange(sums.shape[1])
    later = sums[np.minimum(here + half, len(sums) - 1), columns]
    earlier = sums[np.maximum(here - half, 0), columns]
    return (later - 2 * sums[instants] + earlier).round(9)


def advance(
    state: tuple, changes: Sequence[float], scores: Sequence[float], depth: float, relative: bool
) -> tuple[tuple, list[Box]]:
    """Go on through some instants, given the change at each and the score of the frame before it.

    A change of infinity ends the recording. Returns the boxes that nothing can merge with any more.
    """
    # `onset` is of the open box; `first`, `stop` and `peak` are of the one before it. The change
    # has stayed at `level` since `flat`. `high` is the highest score since the onset, and `low`
    # the lowest in the gap; `high_at_flat` and `low_since_flat` are for a box that closes there.
    now, flat, onset, first, stop, level, rose, peak, high, high_at_flat, low, low_since_flat = (
        state
    )
    boxes = []
    for change, score in zip(changes, scores):  # noqa: B905 (Numba has no `strict`.)
        if rose and change < level and onset[0] < 0:
            onset, high = now, -inf  # An event shorter than `half` has flat extremes that touch it.
        elif not rose and change > level and 0 <= onset[0] < flat[0]:
            highest = max(peak, high_at_flat)
            if first[0] < 0:
                first = onset
            elif not (highest < depth * low if relative else highest - low < depth):
                boxes.append((first[0], stop[0], (stop[1] - first[1]) / (stop[0] - first[0])))
                first = onset
            stop, peak, low, onset = flat, high_at_flat, low_since_flat, NEVER
        if change == inf:
            break
        now = now[0] + 1, now[1] + score
        if score > high:
            high = score
        if score < low and onset[0] < 0:
            low = score
        if change != level:
            flat, rose, level, high_at_flat, low_since_flat = now, change > level, change, high, inf
        elif score < low_since_flat:
            low_since_flat = score
    ended = len(changes) > 0 and changes[-1] == inf
    if first[0] >= 0 and (ended or not (peak < depth * low if relative else peak - low < depth)):
        boxes.append((first[0], stop[0], (stop[1] - first[1]) / (stop[0] - first[0])))
        first = NEVER
    if ended and 0 <= onset[0] < now[0]:
        boxes.append((onset[0], now[0], (now[1] - onset[1]) / (now[0] - onset[0])))
    state = (
        now,
        flat,
        onset,
        first,
        stop,
        level,
        rose,
        peak,
        high,
        high_at_flat,
        low,
        low_since_flat,
    )
    return state, boxes
