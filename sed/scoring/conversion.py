"""From events with confidences to frame scores, and back."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from sed.events import CONFIDENCE, event_table
from sed.formats.scores import FrameScores
from sed.scoring.reference import positions


def scores_from_events(
    events: pd.DataFrame,
    durations: Mapping[str, float],
    classes: Sequence[str],
    floor: float = 0.0,
) -> dict[str, FrameScores]:
    """Piecewise-constant scores: the best confidence of the events there, elsewhere `floor`."""
    events = events.sort_values(CONFIDENCE, kind="stable")
    # To the microsecond, as score tables are written; else two edges could become one on disk.
    spans = events[["onset", "offset"]].to_numpy(float).round(6)
    labels = positions(events["event_label"], pd.Index(classes), "class")
    confidences = events[CONFIDENCE].to_numpy(float)
    rows_of = events.groupby("filename").indices
    scores = {}
    for recording, duration in durations.items():
        rows = rows_of.get(recording, np.zeros(0, int))
        times = np.unique(np.append(spans[rows], [0.0, round(duration, 6)]))
        values = np.full((len(times) - 1, len(classes)), floor)
        for row, (first, stop) in zip(rows, np.searchsorted(times, spans[rows]), strict=True):
            values[first:stop, labels[row]] = confidences[row]
        scores[recording] = FrameScores(times, values)
    return scores


def events_from_scores(
    scores: Mapping[str, FrameScores], classes: Sequence[str], threshold: float | np.ndarray
) -> pd.DataFrame:
    """Every run of frames above the threshold, which is one number or one per class."""
    rows = []
    for recording, table in scores.items():
        active = np.zeros((len(classes), len(table.times) + 1), bool)
        active[:, 1:-1] = (table.values > threshold).T
        labels, edges = np.divmod(np.flatnonzero(np.diff(active)), len(table.times))
        times = table.times[edges].tolist()
        for label, onset, offset in zip(labels[::2], times[::2], times[1::2], strict=True):
            rows.append((recording, onset, offset, classes[label]))
    return event_table(rows)
