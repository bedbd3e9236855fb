"""Change-point sound event bounding boxes, cSEBB (Ebbers et al. 2024, arXiv:2406.04212)."""

import numpy as np
from numba import njit


@njit(cache=True)
def change_point_boxes(scores: np.ndarray, half: int, depth: float, relative: bool) -> np.ndarray:
    """One class's (frames,) scores to (boxes, 3): first frame, frame after the last, mean score.

    A box opens at a peak, and closes at a trough, of the mean of the `half` frames after an
    instant less that of those before. Neighbours merge where the gap's lowest score is within
    `depth` of both their highest: as a difference, or if `relative` as a ratio.
    """
    count = len(scores)
    sums = np.zeros(count + 1)
    sums[1:] = np.cumsum(scores.astype(np.float64))
    change = np.zeros(count + 1)
    for t in range(count + 1):
        change[t] = round(sums[min(count, t + half)] - 2 * sums[t] + sums[max(0, t - half)], 9)
    boxes = np.zeros((count + 1, 3))
    found, onset, last_peak, t = 0, -1, 0.0, 0
    while t <= count:
        end = t
        while end < count and change[end + 1] == change[t]:
            end += 1
        # Beyond the ends the scores count as zero, so the change there leads back to zero.
        rose = change[t] > (change[t - 1] if t > 0 else -np.inf)
        falls = change[t] > (change[end + 1] if end < count else np.inf)
        if rose and falls and onset < 0:
            onset = end  # An event shorter than `half` has flat extremes that touch it.
        elif not rose and not falls and 0 <= onset < t:
            peak = scores[onset:t].max()
            merges = False
            if found:
                highest, lowest = (
                    max(peak, last_peak),
                    scores[int(boxes[found - 1, 1]) : onset].min(),
                )
                merges = highest < depth * lowest if relative else highest - lowest < depth
            if not merges:
                boxes[found, 0] = onset
                found += 1
            boxes[found - 1, 1], last_peak, onset = t, peak, -1
        t = end + 1
    if 0 <= onset < count:
        boxes[found, 0], boxes[found, 1] = onset, count
        found += 1
    for box in boxes[:found]:
        box[2] = (sums[int(box[1])] - sums[int(box[0])]) / (box[1] - box[0])
    return boxes[:found]
