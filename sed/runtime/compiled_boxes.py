"""Boxes of whole recordings, many at a time. `detect` does without this, and so without Numba."""

import numpy as np

from sed.runtime.boxes import START, advance, changes_at
from sed.runtime.outputs import LEAST_SCORE
from sed.scoring.compiling import njit

BLOCK_VALUES = 1 << 18
_advance = njit(cache=True)(advance)


def flat_boxes(scores: np.ndarray, half: int, depth: float, relative: bool) -> np.ndarray:
    """(frames, columns) scores, with each column's boxes as flat runs of their mean score."""
    flat, step = np.zeros_like(scores), max(1, BLOCK_VALUES // len(scores))
    for start in range(0, scores.shape[1], step):
        columns = slice(start, start + step)
        padded = np.pad(scores[:, columns].astype(float), ((1, 1), (0, 0)))
        changes = np.full_like(padded, np.inf)
        changes[:-1] = changes_at(np.arange(len(scores) + 1), padded[:-1].cumsum(axis=0), half)
        _fill(flat[:, columns], changes.T.copy(), padded.T.copy(), float(depth), relative)
    return flat


@njit(cache=True)
def _fill(
    flat: np.ndarray, changes: np.ndarray, scores: np.ndarray, depth: float, relative: bool
) -> None:
    for column in range(len(scores)):
        _, boxes = _advance(START, changes[column], scores[column], depth, relative)
        for first, stop, mean in boxes:
            flat[first:stop, column] = mean if mean >= LEAST_SCORE else 0
