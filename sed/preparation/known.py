"""What a set really knows, where its labels are soft or say only part."""

from collections.abc import Iterable
from dataclasses import replace

import pandas as pd

from sed.annotated import EVERY_CLASS, known_ranges, known_seconds, within, without
from sed.events import CONFIDENCE, event_table, likely_events, merge_touching
from sed.formats.datadir import DataFolder

ANY = "any"  # The label of the stretches in which some class is known.
LEAST_ABSENCE = 0.01  # Seconds.


def known_events(folder: DataFolder) -> pd.DataFrame:
    """The likely events that lie at least partly in a known range. A tag is a whole recording."""
    if folder.events is None:
        tagged = ((name, tag) for name, tags in (folder.tags or {}).items() for tag in tags)
        events = event_table((n, 0, folder.durations.get(n, float("inf")), c) for n, c in tagged)
    else:
        events = likely_events(folder.events).reset_index(drop=True)
    if folder.annotated is None:
        return events
    # Recordings without audio have no duration, and count in a split all the same.
    ends = dict.fromkeys(folder.audio, float("inf"))
    ranges = known_ranges(folder.annotated, ends, events["event_label"].unique().tolist())
    return events.loc[within(events, ranges).index.unique()]


def listened(folder: DataFolder) -> pd.DataFrame:
    """The stretches in which anything is known."""
    ranges = None if folder.annotated is None else folder.annotated.assign(event_label=EVERY_CLASS)
    return known_ranges(ranges, folder.durations, [ANY])


def listened_seconds(folder: DataFolder) -> float:
    if folder.annotated is None:
        return sum(folder.durations.values())
    return float(known_seconds(listened(folder)).sum())


def never_absent(folders: Iterable[DataFolder]) -> list[str]:
    """The classes that partly labelled sets know only where they are present."""
    folders = [one for one in folders if one.kind != "unlabelled"]
    if all(one.annotated is None for one in folders):
        return []
    present, absent = set(), set()
    for folder in folders:
        events = known_events(folder)
        present.update(events["event_label"])
        ranges = known_ranges(folder.annotated, folder.durations, folder.classes)
        seconds = known_seconds(without(ranges, events))
        absent.update(seconds.index[seconds > LEAST_ABSENCE])
    return sorted(present - absent)


def events_outside(folder: DataFolder) -> int:
    """How many events count for nothing, since no range holds them."""
    everywhere = replace(folder, annotated=None)
    return len(known_events(everywhere)) - len(known_events(folder))


def merge_certain(events: pd.DataFrame) -> pd.DataFrame:
    """Soft labels stay as they are: joined, they would lose their differences."""
    if CONFIDENCE not in events:
        return merge_touching(events)
    certain = events[CONFIDENCE] == 1
    merged = pd.concat([merge_touching(events[certain]), events[~certain]])
    return merged.sort_values(["filename", "onset", "event_label"], ignore_index=True)
