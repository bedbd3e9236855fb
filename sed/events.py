"""An event table is a DataFrame of `COLUMNS`, times in seconds, and perhaps a `confidence`.

Every row is an event. A recording without events has no row, so whoever holds a table also holds
the list of the recordings it covers.
"""

from collections.abc import Iterable, Sequence

import pandas as pd

COLUMNS = ["filename", "onset", "offset", "event_label"]
CONFIDENCE = "confidence"


def event_table(rows: Iterable[Sequence[object]] = (), confidence: bool = False) -> pd.DataFrame:
    """Make a table of (filename, onset, offset, event_label[, confidence]) rows."""
    columns = [*COLUMNS, CONFIDENCE] if confidence else COLUMNS
    types = {name: str if name in ("filename", "event_label") else float for name in columns}
    return pd.DataFrame(list(rows), columns=columns).astype(types)


def merge_touching(events: pd.DataFrame) -> pd.DataFrame:
    """Join same-class events that overlap or touch. The joined event has the best confidence."""
    keys = ["filename", "event_label"]
    ordered = events.sort_values([*keys, "onset"], kind="stable", ignore_index=True)
    ordered["reach"] = ordered.groupby(keys, sort=False)["offset"].cummax()
    continues = ordered["onset"] <= ordered.groupby(keys, sort=False)["reach"].shift()
    rules = {"filename": "first", "onset": "min", "offset": "max", "event_label": "first"}
    if CONFIDENCE in events:
        rules[CONFIDENCE] = "max"
    merged = ordered.groupby((~continues).cumsum()).agg(rules)
    return merged.sort_values(["filename", "onset", "event_label"], ignore_index=True)
