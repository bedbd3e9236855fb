"""An event table is a DataFrame of `COLUMNS`, times in seconds, and perhaps a `confidence`.

Every row is an event. A recording without events has no row, so whoever holds a table also holds
the list of the recordings it covers.
"""

from collections.abc import Iterable, Sequence

import pandas as pd

from sed.intervals import Intervals

COLUMNS = ["filename", "onset", "offset", "event_label"]
CONFIDENCE = "confidence"
LIKELY = 0.5  # A soft label counts as an event when its confidence is over this.


def event_table(rows: Iterable[Sequence[object]] = (), confidence: bool = False) -> pd.DataFrame:
    """Make a table of (filename, onset, offset, event_label[, confidence]) rows."""
    columns = [*COLUMNS, CONFIDENCE] if confidence else COLUMNS
    cells = list(zip(*rows, strict=True)) or [()] * len(columns)
    return pd.DataFrame(
        {
            name: pd.Series(own, dtype=str if name in ("filename", "event_label") else float)
            for name, own in zip(columns, cells, strict=True)
        }
    )


def merge_touching(events: pd.DataFrame) -> pd.DataFrame:
    """Join same-class events that overlap or touch. The joined event has the best confidence."""
    merged = Intervals.of(events).merge(keep_points=True).table()
    return merged.sort_values(["filename", "onset", "event_label"], ignore_index=True)


def likely_events(events: pd.DataFrame) -> pd.DataFrame:
    """Soft labels as events: the stretches whose confidence is over `LIKELY`."""
    if CONFIDENCE not in events:
        return events
    return merge_touching(events.loc[events[CONFIDENCE] > LIKELY, COLUMNS])
