"""Holding recordings out of training, and keeping them out."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable
from dataclasses import replace

import pandas as pd

from sed.errors import UserError
from sed.formats.datadir import DataFolder
from sed.formats.files import digest
from sed.formats.text import a_few
from sed.preparation.corpus import is_training, tags_of

log = logging.getLogger(__name__)

# What makes a recording of a folder the same as another: its origin first, then its audio.
Identity = Callable[[DataFolder, str], tuple[str, Hashable]]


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
    )


def join(first: DataFolder, second: DataFolder) -> DataFolder:
    if first.kind != second.kind:
        raise UserError(f"{first.path.name} is {first.kind}: {second.kind} clips cannot join it")
    if twice := first.audio.keys() & second.audio.keys():
        raise UserError(f"{first.path.name} would have two of {a_few(sorted(twice))}: rename one")

    def rows(*tables: pd.DataFrame | None) -> pd.DataFrame | None:
        present = [table for table in tables if table is not None]
        return pd.concat(present, ignore_index=True) if present else None

    return replace(
        first,
        audio=first.audio | second.audio,
        durations=first.durations | second.durations,
        events=rows(first.events, second.events),
        tags=None if first.tags is None else first.tags | (second.tags or {}),
        segments=rows(first.segments, second.segments),
    )


def classes_heard(folder: DataFolder) -> dict[str, tuple[str, ...]]:
    return tags_of(folder.audio, folder.events) if folder.tags is None else folder.tags


def classes_in(folders: Iterable[DataFolder]) -> set[str]:
    return set().union(*(heard for folder in folders for heard in classes_heard(folder).values()))


def choose_held_out(folder: DataFolder, count: int, identity: Identity) -> set[str]:
    """About `count` recordings, in whole origins, with every class that training can spare.

    Origins are taken in the order of their names' hashes, so adding files changes little.
    """
    members: dict[str, list[str]] = defaultdict(list)
    classes: dict[str, set[str]] = defaultdict(set)
    for name, heard in classes_heard(folder).items():
        origin = identity(folder, name)[0]
        members[origin].append(name)
        classes[origin].update(heard)
    if len(members) < 2:
        raise UserError(
            f"{folder.path.name} has too few recordings to hold some out for tuning and testing: "
            "add more, or cut long ones into several files"
        )
    order = sorted(members, key=digest)
    left = Counter(label for origin in order for label in classes[origin])
    held: dict[str, None] = {}
    names: set[str] = set()

    def take(origin: str) -> bool:
        spare = all(left[label] > 1 for label in classes[origin])
        if origin in held or not spare or len(held) + 1 == len(order):
            return False
        held[origin] = None
        names.update(members[origin])
        left.subtract(classes[origin])
        return True

    for label in sorted(left, key=lambda label: (left[label], label)):
        if len(names) < 2 * count and not any(label in classes[origin] for origin in held):
            any(take(origin) for origin in order if label in classes[origin])
    for origin in order:
        if len(names) < count:
            take(origin)
    # Where every origin has a class of its own, training loses the fewest.
    cheapest = min(order, key=lambda origin: sum(left[label] == 1 for label in classes[origin]))
    return names or set(members[cheapest])


def drop_leaks(sets: dict[str, DataFolder], identity: Identity) -> None:
    """Remove from training what `dev` or a test set has, and from `dev` what a test set has."""
    for guarded in sorted(sets, key=lambda name: name == "dev"):
        if is_training(guarded):
            continue
        marks = {mark for name in sets[guarded].audio for mark in identity(sets[guarded], name)}
        for name, folder in sets.items():
            if name == guarded or not (is_training(name) or name == "dev"):
                continue
            if leaks := [
                clip for clip in folder.audio if marks.intersection(identity(folder, clip))
            ]:
                log.warning(
                    "%s: dropped %d clips that share their audio or its origin with %s (%s)",
                    *(name, len(leaks), guarded, a_few(leaks)),
                )
                sets[name] = select(folder, folder.audio.keys() - leaks)
