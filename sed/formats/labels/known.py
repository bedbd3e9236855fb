"""From all that label files say to two tables: the events, and where they are known."""

import math
from collections.abc import Collection, Iterable, Mapping, Sequence

import pandas as pd

from sed.annotated import (
    EVERY_CLASS,
    by_class,
    inside_recordings,
    whole_recordings,
    without,
)
from sed.events import COLUMNS, CONFIDENCE, event_table, merge_touching
from sed.formats.labels.model import Labels, Span

ROUNDING = 0.01  # Seconds by which a range may fall short of its recording's end.


def events_and_ranges(
    labels: Labels, durations: Mapping[str, float], classes: Iterable[str] = ()
) -> tuple[pd.DataFrame | None, pd.DataFrame | None]:
    """The events, with a confidence only if they are soft, and the annotated table.

    The events are None for tags, and the table is None where everything is known. A recording
    without a duration has no end. `classes` are any that the labels may not name themselves.

    A recording is known in its annotated ranges, or all over if it has none and is not `partial`.
    An unknown span takes away from that, except where an event lies. A verdict adds to it.
    """
    events = labels.events
    if events is not None:
        is_soft = labels.soft and CONFIDENCE in events and (events[CONFIDENCE] != 1).any()
        events = events[[*COLUMNS, CONFIDENCE] if is_soft else COLUMNS]
    if not (labels.annotated or labels.partial or labels.unknown or labels.covers):
        return events, None
    every = sorted(labels.classes().union(classes))
    ends = {name: durations.get(name) or math.inf for name in labels.recordings}
    limited = {span.filename for span in labels.annotated}.union(labels.partial)
    whole = whole_recordings({name: end for name, end in ends.items() if name not in limited})
    known = _covered(pd.concat([whole, _table(labels.annotated)]), labels.covers, every)
    if labels.unknown:
        holes = by_class(_table(labels.unknown), every)
        holes = holes if events is None else without(holes, events)
        holed = known["filename"].isin(holes["filename"])
        known = pd.concat([known[~holed], without(by_class(known[holed], every), holes)])
    verdicts = _table([*labels.accepted, *labels.rejected, *labels.relabelled])
    return events, annotated_table(pd.concat([known, verdicts]), ends, every)


def annotated_table(
    ranges: pd.DataFrame, durations: Mapping[str, float], classes: Collection[str]
) -> pd.DataFrame | None:
    """The ranges of these recordings and classes, joined. None if they leave nothing out."""
    ranges = ranges.loc[ranges["event_label"].isin([*classes, EVERY_CLASS]), COLUMNS]
    known = merge_touching(inside_recordings(ranges, durations))
    reaches = known["offset"] >= known["filename"].map(durations).astype(float) - ROUNDING
    whole = known[reaches & (known["onset"] == 0)]
    counts = whole["filename"].value_counts()
    general = whole.loc[whole["event_label"] == EVERY_CLASS, "filename"]
    complete = {*general, *counts.index[counts >= len(classes)]}
    return None if len(complete) == len(durations) else known


def _table(spans: Iterable[Span]) -> pd.DataFrame:
    return event_table(span[:4] for span in spans)


def _covered(
    ranges: pd.DataFrame, covers: Mapping[str, Collection[str]], classes: Sequence[str]
) -> pd.DataFrame:
    """Where a recording's labels cover only some classes, "every class" means those."""
    some = [(name, one) for name, own in covers.items() if len(own) < len(classes) for one in own]
    pairs = pd.DataFrame(some, columns=["filename", "event_label"], dtype=str)
    limited = (ranges["event_label"] == EVERY_CLASS) & ranges["filename"].isin(pairs["filename"])
    return pd.concat([ranges[~limited], ranges.loc[limited, COLUMNS[:3]].merge(pairs)])
