"""From events with confidences to frame scores, and back."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from sed.events import CONFIDENCE, event_table
from sed.formats.scores import FrameScores
from sed.intervals import runs_above
from sed.scoring.reference import positions


def scores_from_events(
    events: pd.DataFrame, durations: Mapping[str, float], classes: Sequence[str]
) -> dict[str, FrameScores]:
    """Piecewise-constant scores: the best confidence of the events there, elsewhere 0."""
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
        values = np.zeros((len(times) - 1, len(classes)))
        for row, (first, stop) in zip(rows, np.searchsorted(times, spans[rows]), strict=True):
            values[first:stop, labels[row]] = confidences[row]
        scores[recording] = FrameScores(times, values)
    return scores


def events_from_scores(
    scores: Mapping[str, FrameScores], classes: Sequence[str], threshold: float | np.ndarray
) -> pd.DataFrame:
    """Every run of frames above the threshold, which is one number or one per class."""
    return event_table(
        (recording, onset, offset, classes[int(label)])
        for recording, table in scores.items()
        for onset, offset, label, _ in runs_above(table.values, threshold, table.times).tolist()
    )
