"""Event counts at many thresholds at once."""

from collections.abc import Mapping

import numpy as np

from sed.formats.scores import FrameScores
from sed.intervals import runs_above
from sed.scoring.compiling import njit
from sed.scoring.counts import match_events, stack_counts
from sed.scoring.reference import Reference
from sed.scoring.settings import DEFAULT_COLLAR, Collar
from sed.scoring.spans import Spans
from sed.scoring.tracks import ordered_scores


@njit(cache=True, nogil=True)
def add_run_counts(values: np.ndarray, thresholds: np.ndarray, counts: np.ndarray) -> None:
    """Count the runs of (frames, C) scores above each row of (rows, C) thresholds."""
    before = np.full(values.shape[1], -np.inf)
    for frame in values:
        now = frame.astype(np.float64)
        for row in range(len(thresholds)):
            least, runs = thresholds[row], counts[row]
            for label in range(len(now)):
                runs[label] += (now[label] > least[label]) & (before[label] <= least[label])
        before = now


def threshold_counts(
    reference: Reference,
    scores: Mapping[str, FrameScores],
    thresholds: np.ndarray,
    collar: Collar = DEFAULT_COLLAR,
) -> np.ndarray:
    """True positives, false positives and misses under each row of thresholds: (rows, C, 3).

    Only a class that a recording has can be matched there. The other detections, which with many
    classes are nearly all, are counted and never listed.
    """
    truth, tables = reference.spans, ordered_scores(reference, scores)
    detected = np.zeros(thresholds.shape, np.int64)
    for table, known in zip(tables, reference.known, strict=True):
        least = thresholds if reference.pieces is None else np.where(known, thresholds, np.inf)
        add_run_counts(np.ascontiguousarray(table.values), least, detected)
    # The cells with events are laid end to end, each closed by a frame that no threshold passes.
    recording, label = np.divmod(np.unique(truth.cell), truth.shape[1])
    cells = [(tables[r], c) for r, c in zip(recording, label, strict=True)]
    times = np.concatenate([[], *(table.times for table, _ in cells)])
    values = np.concatenate([[], *(v for t, c in cells for v in (t.values[:, c], [-np.inf]))])
    cell = np.repeat(np.arange(len(cells)), [len(table.times) for table, _ in cells])
    hits, frames = np.zeros_like(detected), np.arange(len(values) + 1)
    for row, least in enumerate(thresholds):
        runs = runs_above(values[:, None], least[label[cell], None], frames)
        first, stop = runs[:, :2].T.astype(np.int64)
        own = cell[first]
        found = Spans(recording[own], label[own], times[first], times[stop], truth.shape)
        matched = match_events(truth, found, collar) >= 0
        hits[row] = np.bincount(truth.label[matched], minlength=truth.shape[1])
    return stack_counts(hits, detected, np.bincount(truth.label, minlength=truth.shape[1]))
