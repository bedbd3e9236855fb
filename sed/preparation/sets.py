"""Sets of recordings: parts and unions of them, and what their labels really say."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import compress

import numpy as np
import pandas as pd

from sed.annotations import known_ranges, whole_recordings
from sed.errors import UserError
from sed.events import CONFIDENCE, event_table, likely_events, merge_touching
from sed.formats.datadir import DataFolder
from sed.formats.text import a_few
from sed.intervals import EVERY_CLASS, Intervals
from sed.preparation.corpus import tags_of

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
    inside, _ = Intervals.of(events, ranges.recordings, ranges.classes).meet(ranges)
    return events.iloc[np.unique(inside)]


def listened(folder: DataFolder) -> Intervals:
    """The stretches in which anything is known."""
    ranges = None if folder.annotated is None else folder.annotated.assign(event_label=EVERY_CLASS)
    return known_ranges(ranges, folder.durations, [EVERY_CLASS])


def listened_seconds(folder: DataFolder) -> float:
    if folder.annotated is None:
        return sum(folder.durations.values())
    return float(listened(folder).length.sum())


def never_absent(folders: Iterable[DataFolder]) -> list[str]:
    """The classes that partly labelled sets know only where they are present."""
    folders = [one for one in folders if one.kind != "unlabelled"]
    if all(one.annotated is None for one in folders):
        return []
    present, absent = set[str](), set[str]()
    for folder in folders:
        events = known_events(folder)
        present.update(events["event_label"])
        ranges = known_ranges(folder.annotated, folder.durations, folder.classes)
        gaps = ranges.subtract(Intervals.of(events, ranges.recordings, ranges.classes))
        absent.update(compress(ranges.classes, gaps.class_seconds() > LEAST_ABSENCE))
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


def select(folder: DataFolder, names: Collection[str]) -> DataFolder:
    """The folder with only these recordings."""
    kept = set(names)

    def rows(table: pd.DataFrame | None) -> pd.DataFrame | None:
        return None if table is None else table[table["filename"].isin(kept)].reset_index(drop=True)

    audio = {name: source for name, source in folder.audio.items() if name in kept}
    return replace(
        folder,
        audio=audio,
        durations={name: folder.durations[name] for name in audio if name in folder.durations},
        events=rows(folder.events),
        tags=None if folder.tags is None else {name: folder.tags.get(name, ()) for name in audio},
        segments=rows(folder.segments),
        annotated=rows(folder.annotated),
    )


def join(first: DataFolder, second: DataFolder) -> DataFolder:
    if first.kind != second.kind:
        raise UserError(f"{first.path.name} is {first.kind}: {second.kind} clips cannot join it")
    if twice := first.audio.keys() & second.audio.keys():
        raise UserError(f"{first.path.name} would have two of {a_few(sorted(twice))}: rename one")

    def rows(*tables: pd.DataFrame | None) -> pd.DataFrame | None:
        present = [table for table in tables if table is not None]
        return pd.concat(present, ignore_index=True) if present else None

    ranges = [
        whole_recordings(one.durations) if one.annotated is None else one.annotated
        for one in (first, second)
    ]
    is_partial = first.annotated is not None or second.annotated is not None
    events = rows(first.events, second.events)
    return replace(
        first,
        audio=first.audio | second.audio,
        durations=first.durations | second.durations,
        events=None if events is None else events.fillna({CONFIDENCE: 1.0}),
        tags=None if first.tags is None else first.tags | (second.tags or {}),
        segments=rows(first.segments, second.segments),
        annotated=rows(*ranges) if is_partial else None,
    )


def classes_by_recording(folder: DataFolder) -> dict[str, tuple[str, ...]]:
    if folder.tags is not None and folder.annotated is None:
        return folder.tags
    return tags_of(folder.audio, known_events(folder))


def known_recordings(folder: DataFolder) -> set[str]:
    """Those of which anything is known."""
    if (ranges := folder.annotated) is None:
        return set(folder.audio)
    return set(ranges["filename"][ranges["event_label"].isin([*folder.classes, EVERY_CLASS])])


def labels_in(folders: Iterable[DataFolder]) -> set[str]:
    """The classes of all events and tags, even of those that are unlikely or in no known range."""
    labels: set[str] = set()
    for one in folders:
        heard = () if one.events is None else one.events["event_label"].unique()
        labels.update(heard, *(one.tags or {}).values())
    return labels


def classes_in(folders: Iterable[DataFolder]) -> set[str]:
    """Those that are known to be present."""
    return set().union(*(own for one in folders for own in classes_by_recording(one).values()))
