"""PSDS on each bootstrap resample, and with its small-sample bias taken out."""

import numpy as np

from sed.scoring.compiling import njit
from sed.scoring.roc import PsdRoc
from sed.scoring.uncertainty import BIAS_MARGIN, less_bias

POINTS = 100  # The rates at which the resamples' curves are read.


@njit(cache=True, nogil=True)
def add_heights(
    rates: np.ndarray, events: np.ndarray, grid: np.ndarray, powers: np.ndarray
) -> np.ndarray:
    """Add one class's true-positive rates, and their squares, to the (2, rows, points) `powers`.

    Returns how they move from row 0 to the resamples that have the class: the mean shift and the
    variance, (2, points).
    """
    heights, moved = np.zeros((len(events), len(grid))), np.zeros((2, len(grid)))
    for row in np.flatnonzero(events):
        hits, step = 0, 1 / events[row]
        for point in range(len(grid)):
            while hits < rates.shape[1] and rates[row, hits] <= grid[point]:
                hits += 1
            height = heights[row, point] = hits * step
            powers[0, row, point] += height
            powers[1, row, point] += height**2
            moved[0, point] += height - heights[0, point]
            moved[1, point] += (height - heights[0, point]) ** 2
    moved /= max(int(np.count_nonzero(events)) - 1, 1)
    moved[1] -= moved[0] ** 2
    return moved


def resampled_scores(roc: PsdRoc, bias_scale: float) -> tuple[np.ndarray, np.ndarray]:
    """The score of each resample, as it is and less the bias: two arrays of (resamples,).

    The mean ROC is too high, since each threshold is chosen on the set that scores it. The
    variance across classes is too high by each class's own sampling variance. That excess adds to
    the variance, not to the deviation, so it is taken out before the square root.
    """
    settings, scored = roc.settings, [own for own in roc.classes if own.events[0]]
    grid = (np.arange(POINTS) + 0.5) * settings.max_efpr / POINTS
    powers, moved = np.zeros((2, len(roc.classes[0].events), POINTS)), np.zeros((2, POINTS))
    for own in scored:
        moved += add_heights(own.rates, own.events, grid, powers) / len(scored)
    mean, square = powers / np.sum([own.events > 0 for own in roc.classes], axis=0).clip(1)[:, None]
    variance = square - mean**2
    noise = bias_scale * (moved[1] - mean[1:].var(axis=0)).clip(0)

    def area(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return (mean - settings.alpha_st * np.sqrt(variance.clip(0))).clip(0, 1).mean(axis=1)

    return area(mean, variance)[1:], area(
        less_bias(mean, BIAS_MARGIN * moved[0], bias_scale), less_bias(variance, noise, bias_scale)
    )
