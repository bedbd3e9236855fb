"""What was listened for, and where.

A table of ranges has the `COLUMNS` of an event table. In an `annotated` table an empty label means
every class, and nothing is known outside the ranges. Where that table is None, everything is known.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from sed.events import COLUMNS, event_table, merge_touching
from sed.intervals import keyed

EVERY_CLASS = ""


def whole_recordings(durations: Mapping[str, float]) -> pd.DataFrame:
    """The annotated table which says that everything is known."""
    return event_table((name, 0.0, end, EVERY_CLASS) for name, end in durations.items())


def by_class(ranges: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """The ranges of these classes, each under its own name, and none touching another."""
    general = ranges.loc[ranges["event_label"] == EVERY_CLASS, COLUMNS[:3]]
    names = pd.DataFrame({"event_label": pd.Series(list(classes), dtype=str)})
    named = ranges.loc[ranges["event_label"].isin(classes), COLUMNS]
    return merge_touching(pd.concat([named, general.merge(names, how="cross")]))


def known_ranges(
    annotated: pd.DataFrame | None, durations: Mapping[str, float], classes: Sequence[str]
) -> pd.DataFrame:
    """Where each of the classes is known in these recordings, as `by_class` gives it."""
    ranges = whole_recordings(durations) if annotated is None else annotated
    return by_class(inside_recordings(ranges, durations), classes)


def inside_recordings(ranges: pd.DataFrame, durations: Mapping[str, float]) -> pd.DataFrame:
    """The ranges of these recordings, cut at their ends. Those of no length are dropped."""
    ends = np.minimum(ranges["offset"], ranges["filename"].map(durations).astype(float))
    return ranges.assign(offset=ends)[ends > ranges["onset"]]


def known_seconds(ranges: pd.DataFrame) -> pd.Series:
    """The seconds of each class in ranges that do not overlap."""
    return (ranges["offset"] - ranges["onset"]).groupby(ranges["event_label"]).sum()


def within(events: pd.DataFrame, ranges: pd.DataFrame) -> pd.DataFrame:
    """The pieces of events that lie in a range of their recording and class.

    The ranges must not overlap. A piece keeps the index and the other columns of its event.
    """
    own, theirs = _groups(events, ranges)
    order = np.lexsort((ranges["onset"].to_numpy(), theirs))
    starts, stops = (ranges[name].to_numpy(float)[order] for name in ("onset", "offset"))
    onsets, offsets = events["onset"].to_numpy(float), events["offset"].to_numpy(float)
    reach = np.maximum(offsets, np.nextafter(onsets, np.inf))  # A point may open a range.
    first = np.searchsorted(keyed(theirs[order], stops), keyed(own, onsets), side="right")
    counts = (np.searchsorted(keyed(theirs[order], starts), keyed(own, reach)) - first).clip(0)
    event = np.repeat(np.arange(len(events)), counts)
    where = np.arange(len(event)) + np.repeat(first - (np.cumsum(counts) - counts), counts)
    return events.iloc[event].assign(
        onset=np.maximum(onsets[event], starts[where]),
        offset=np.minimum(offsets[event], stops[where]),
    )


def without(events: pd.DataFrame, holes: pd.DataFrame) -> pd.DataFrame:
    """The pieces of events that lie in no hole of their recording and class."""
    holes = merge_touching(holes.loc[holes["offset"] > holes["onset"], COLUMNS])
    keys = ["filename", "event_label"]
    groups = pd.concat([events[keys], holes[keys]]).drop_duplicates()
    # The gaps: from the start and from each hole's end, to the next hole or for ever.
    starts = pd.concat([groups.assign(onset=-np.inf), holes[keys].assign(onset=holes["offset"])])
    stops = pd.concat([holes[keys].assign(offset=holes["onset"]), groups.assign(offset=np.inf)])
    offsets = stops.sort_values([*keys, "offset"])["offset"].to_numpy()
    return within(events, starts.sort_values([*keys, "onset"]).assign(offset=offsets))


def ranges_by_recording(ranges: pd.DataFrame, classes: Sequence[str]) -> dict[str, np.ndarray]:
    """(ranges, 3) of onset, offset and class, for each recording that has any of these classes.

    The class is a place in `classes`, or -1 for every class.
    """
    places = {name: place for place, name in enumerate(classes)} | {EVERY_CLASS: -1}
    ranges = merge_touching(ranges.loc[ranges["event_label"].isin(places), COLUMNS])
    rows = np.column_stack([ranges["onset"], ranges["offset"], ranges["event_label"].map(places)])
    groups = ranges.groupby("filename", sort=False).indices
    return {str(name): rows[own].astype(float) for name, own in groups.items()}


def known_at(ranges: np.ndarray, times: np.ndarray, classes: int) -> np.ndarray:
    """(times, classes): whether one recording's (ranges, 3) hold each of the rising `times`."""
    steps = np.zeros((len(times) + 1, classes + 1), np.int32)  # The last column is every class.
    columns = ranges[:, 2].astype(int)
    np.add.at(steps, (np.searchsorted(times, ranges[:, 0]), columns), 1)
    np.add.at(steps, (np.searchsorted(times, ranges[:, 1]), columns), -1)
    inside = steps[:-1].cumsum(axis=0) > 0
    return inside[:, :-1] | inside[:, -1:]


def _groups(these: pd.DataFrame, those: pd.DataFrame) -> list[np.ndarray]:
    """For the rows of both tables, a number that stands for the recording and class."""
    keys = ["filename", "event_label"]
    numbers = pd.concat([these[keys], those[keys]]).groupby(keys, sort=False).ngroup().to_numpy()
    return np.split(numbers, [len(these)])
