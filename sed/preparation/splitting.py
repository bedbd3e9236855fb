"""Holding recordings out of training, and keeping them out."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import replace

import pandas as pd

from sed.annotated import EVERY_CLASS, whole_recordings
from sed.cache import digest
from sed.errors import UserError
from sed.events import CONFIDENCE
from sed.formats.audio import AudioSource
from sed.formats.datadir import DataFolder
from sed.formats.text import a_few
from sed.preparation.corpus import is_training, tags_of
from sed.preparation.known import known_events

log = logging.getLogger(__name__)

# What a recording of a folder must not share with another set: its audio, and any origin.
Identity = Callable[[DataFolder, str], set[Hashable]]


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


def file_of(source: AudioSource) -> tuple[str, str | None]:
    """The channels of a file are one recording, and so is a silent file that is listed twice."""
    return os.path.abspath(source.path), source.key  # noqa: PTH100 (keeps links)


def choose_held_out(
    folder: DataFolder, count: int, group_of: Mapping[str, str], placed: Mapping[str, bool]
) -> set[str]:
    """About `count` recordings, in whole groups, with every class that training can spare.

    `placed` says of some recordings whether they are held out; the rest of their groups follow.
    The other groups are taken in the order of their names' hashes. Recordings of which nothing is
    known do not count, and are held out only with their groups.
    """
    members: dict[str, list[str]] = defaultdict(list)
    classes: dict[str, set[str]] = defaultdict(set)
    for name, labels in classes_by_recording(folder).items():
        members[group_of[name]].append(name)
        classes[group_of[name]].update(labels)
    known = known_recordings(folder)
    useful = {group_of[name] for name in known}
    settled = {group_of[name] for name in placed if name in folder.audio}
    held = settled - {group_of[name] for name in folder.audio if placed.get(name) is False}
    names = {name for name in folder.audio if placed.get(name, group_of[name] in held)}
    # A group far larger than the set, such as many copies of one clip, would be most of it.
    order = sorted(useful - settled, key=lambda g: (len(members[g]) > 2 * count, digest(g)))
    if not names and (len(useful) < 2 or not order):
        raise UserError(
            f"{folder.path.name} has too few recordings to hold some out for tuning and testing "
            "(copies count as one): add more, or cut long ones into several files"
        )
    left = Counter(label for group in members.keys() - held for label in classes[group])
    free = useful - held

    def take(group: str) -> bool:
        spare = all(left[label] > 1 for label in classes[group])
        if group in held or not spare or len(free) == 1:
            return False
        held.add(group)
        free.remove(group)
        names.update(members[group])
        left.subtract(classes[group])
        return True

    for label in sorted(left, key=lambda label: (left[label], label)):
        if len(names & known) < 2 * count and not any(label in classes[group] for group in held):
            any(take(group) for group in order if label in classes[group])
    taken = len(names & known)
    for group in order:
        if taken < count and take(group):
            taken += len(known.intersection(members[group]))
    if names:
        return names
    # Where every group has a class of its own, training loses the fewest.
    return set(members[min(order, key=lambda g: sum(left[label] == 1 for label in classes[g]))])


def drop_leaks(sets: dict[str, DataFolder], identity: Identity) -> None:
    """Remove from training what `dev` or a test set has, and from `dev` what a test set has."""
    for guarded in sorted(sets, key=lambda name: name == "dev"):
        if is_training(guarded):
            continue
        held = set().union(*(identity(sets[guarded], name) for name in sets[guarded].audio))
        for name, folder in sets.items():
            if name == guarded or not (is_training(name) or name == "dev"):
                continue
            if leaks := [clip for clip in folder.audio if held & identity(folder, clip)]:
                log.warning(
                    "%s: dropped %d clips that share their audio or its origin with %s (%s)",
                    *(name, len(leaks), guarded, a_few(leaks)),
                )
                sets[name] = select(folder, folder.audio.keys() - leaks)
