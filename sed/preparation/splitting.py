"""Splitting a corpus: copies and origins stay on one side, and no recording changes sides."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self

from sed.cache import digest
from sed.errors import UserError
from sed.files import check_version, read_json, write_json
from sed.formats.audio import AudioSource
from sed.formats.datadir import DataFolder, read_data_folder
from sed.formats.text import a_few
from sed.preparation.corpus import Corpus, is_training
from sed.preparation.duplicates import find_originals
from sed.preparation.fingerprints import try_fingerprint
from sed.preparation.mix_record import mixed_for
from sed.preparation.sets import classes_by_recording, join, known_events, known_recordings, select

log = logging.getLogger(__name__)
FEWEST_EVENTS = 15  # To tune on.
FORMAT_VERSION = 1
PLACEMENTS = "split.json"
Shares = dict[str, dict[str, float]]
# What a recording of a folder must not share with another set: its audio, and any origin.
Identity = Callable[[DataFolder, str], set[Hashable]]


class Placement(NamedTuple):
    set_name: str
    name: str
    path: str
    sound: str
    """The last two are hashes, or empty where they are not known."""


@dataclass
class Placements:
    rows: list[Placement] = field(default_factory=list)
    """Also those of recordings that are gone, as they may come back."""
    shares: Shares | None = None
    """What was held out of each set."""
    divided_origins: int | None = None
    """How many origins lie in several sets, as they may in a split that was taken over."""

    @classmethod
    def read(cls, datadir: Path) -> Self:
        """Without the file, the data folders show where the recordings are."""
        path = datadir / PLACEMENTS
        if not path.exists():
            rows = []
            for listing in sorted(datadir.glob("[!.]*/wav.scp")):
                folder = read_data_folder(listing.parent, report=lambda fault: None)
                rows += [row._replace(sound="") for row in _rows(folder)]
                rows += [Placement(folder.path.name, name, "", "") for name in folder.missing]
            return cls(rows)
        try:
            content = read_json(path)
            rows = [Placement(*row) for row in content["rows"]]
            found = cls(rows, content["shares"], content["divided_origins"])
        except (UserError, KeyError, TypeError):
            log.warning("%s is damaged: the split is read from the data folders", path)
            path.unlink()
            return cls.read(datadir)
        check_version(path, content.get("format_version"), FORMAT_VERSION)
        return found

    def write(self, datadir: Path) -> None:
        write_json(datadir / PLACEMENTS, {"format_version": FORMAT_VERSION, **asdict(self)})

    def take(self, sets: Mapping[str, DataFolder], shares: Shares) -> dict[tuple[str, str], str]:
        """The earlier set of each (set, id) that has one. Their rows are removed, for `add`.

        A recording is known by its sound if it was moved or renamed, by its path if it was edited,
        and by its id if it was missing.
        """
        before, self.shares = self.shares or {}, shares
        if any(
            before.get(name, {}).get(target, share) != share
            for name, held_out in shares.items()
            for target, share in held_out.items()
        ):
            log.warning("The shares to hold out have changed, so the sets are split anew")
            self.rows, self.divided_origins = [], None
        earlier, new = {}, [row for folder in sets.values() for row in _rows(folder)]
        for fields in ("path", "sound"), ("name", "sound"), ("sound",), ("path",), ("name",):
            old = defaultdict(list)
            for row in self.rows:
                old[tuple(getattr(row, name) for name in fields)].append(row)
            for row in new:
                key = tuple(getattr(row, name) for name in fields)
                if row[:2] not in earlier and all(key) and old[key]:
                    earlier[row[:2]] = old[key].pop().set_name
            self.rows = [row for rows in old.values() for row in rows]
        return earlier

    def add(self, sets: Mapping[str, DataFolder]) -> None:
        self.rows = sorted(self.rows + [row for folder in sets.values() for row in _rows(folder)])


def _rows(folder: DataFolder) -> list[Placement]:
    return [
        Placement(
            folder.path.name,
            name,
            digest([str(source.path.absolute()), source.key]),
            digest(sound.as_text()) if (sound := try_fingerprint(source, whole=False)) else "",
        )
        for name, source in folder.audio.items()
    ]


def split(
    corpus: Corpus, sets: dict[str, DataFolder], placements: Placements, jobs: int, fold: int = 0
) -> None:
    """Add the held-out sets, and those of any `fold`, to `sets`, and drop what leaks."""
    originals = find_originals(
        (one for folder in sets.values() for one in folder.audio.values()), jobs
    )
    divided: set[str] = set()

    def identity(folder: DataFolder, name: str) -> set[Hashable]:
        origin, audio = corpus.origin(name), file_of(originals[folder.audio[name]])
        return {origin, audio} if origin and origin not in divided else {audio}

    taken = _hold_out_fold(corpus, fold, sets, originals) if fold else ()
    drop_leaks(sets, identity)
    shares = {
        name: {target: share for target, share in subset.hold_out.items() if target not in taken}
        for name, subset in corpus.sets.items()
        if subset.hold_out
    }
    earlier = placements.take(sets, shares) if shares else {}
    for name, targets in shares.items():
        listed = len(known_recordings(sets[name]))
        groups = _groups(sets[name], corpus.origin, originals)
        homes = mixed_for(sets[name]) | {
            clip: home
            for (listing, clip), home in earlier.items()
            if listing == name and (home in targets or is_training(home))
        }
        homes = {clip: home if home in targets else name for clip, home in homes.items()}
        # A late copy is dropped if its original is held out, so that the held-out set stays as is.
        settled = {groups[clip] for clip in homes if not corpus.origin(clip)}
        homes = {clip: name for clip, group in groups.items() if group in settled} | homes
        divided |= _divided_origins(homes, corpus.origin)
        for target, share in targets.items():
            folder, placed = sets[name], {clip: home == target for clip, home in homes.items()}
            count = max(1, round(share * listed))
            held = choose_held_out(folder, count, groups, placed)
            if target == "dev" and not homes:
                held = _with_enough_events(folder, held, share, count, groups)
            log.info("%s: held out %d of %d clips for %s", name, len(held), listed, target)
            sets[name] = select(folder, folder.audio.keys() - held)
            moved = replace(select(folder, held), path=folder.path.with_name(target), missing=())
            sets[target] = join(sets[target], moved) if target in sets else moved
    if divided:
        fault = (
            f"the split that was made earlier divides {a_few(sorted(divided))} between sets: "
            "to split anew, move the recipe's data folder away and train with `--tag NEW`"
        )
        if placements.divided_origins is not None and len(divided) > placements.divided_origins:
            raise UserError(fault)
        log.warning("warning: %s", fault)
    placements.divided_origins = len(divided)
    drop_leaks(sets, identity)
    if shares:
        placements.add(sets)


def _hold_out_fold(
    corpus: Corpus,
    fold: int,
    sets: dict[str, DataFolder],
    originals: Mapping[AudioSource, AudioSource],
) -> Collection[str]:
    """Move the fold's recordings to their sets, and return the names of those."""
    whole = sets[name := next(filter(is_training, sets), next(iter(sets)))]
    if isinstance(corpus.folds, int):
        dealt = _dealt(whole, _groups(whole, corpus.origin, originals), corpus.folds)
        held: Mapping[str, Collection[str]] = {"test": dealt[fold - 1]}
    else:
        held = corpus.folds[fold - 1]
    for target, names in held.items():
        if target in sets:
            raise UserError(f"the corpus has a set {target}, so its folds cannot make one")
        if strangers := sorted(set(names) - sets[name].audio.keys()):
            raise UserError(f"fold {fold} names {a_few(strangers)} twice, or {name} lacks them")
        sets[target] = replace(select(whole, names), path=whole.path.with_name(target), missing=())
        sets[name] = select(sets[name], sets[name].audio.keys() - set(names))
    return held


def _dealt(folder: DataFolder, group_of: Mapping[str, str], count: int) -> list[list[str]]:
    """Whole groups go to the folds in turn, by their rarest class, so that each gets its share."""
    members, classes = defaultdict(list), defaultdict[str, set[str]](set)
    for name, labels in classes_by_recording(folder).items():
        members[group_of[name]].append(name)
        classes[group_of[name]].update(labels)
    if not 2 <= count <= len(members):
        raise UserError(
            f"there cannot be {count} folds: give from 2 to {len(members)}, the number of "
            f"recordings in {folder.path.name} (copies, and those of one origin, count as one)"
        )
    often = Counter(label for labels in classes.values() for label in labels)
    rarest = {g: min(((often[c], c) for c in own), default=(0, "")) for g, own in classes.items()}
    order = sorted(members, key=lambda group: (rarest[group], digest(group)))
    return [[name for group in order[n::count] for name in members[group]] for n in range(count)]


def _groups(
    folder: DataFolder,
    origin: Callable[[str], str | None],
    originals: Mapping[AudioSource, AudioSource],
) -> dict[str, str]:
    """What each recording is held out with: its origin, or without one its copies."""
    firsts: dict[Hashable, str] = {}
    return {
        name: origin(name)
        or firsts.setdefault(file_of(originals[one]), f"{folder.path.name}/{name}")
        for name, one in folder.audio.items()
    }


def _divided_origins(homes: Mapping[str, str], origin: Callable[[str], str | None]) -> set[str]:
    found = defaultdict(set)
    for name, home in homes.items():
        found[origin(name)].add(home)
    return {one for one, sets in found.items() if one and len(sets) > 1}


def file_of(source: AudioSource) -> tuple[str, str | None]:
    """The channels of a file are one recording, and so is a silent file that is listed twice."""
    return os.path.abspath(source.path), source.key  # noqa: PTH100 (keeps links)


def _with_enough_events(
    folder: DataFolder, held: set[str], share: float, count: int, group_of: Mapping[str, str]
) -> set[str]:
    """A few recordings may have far less than their share of the events; then more are taken."""
    wanted = min(FEWEST_EVENTS, int(share * len(known_events(folder)) / 2))
    for more in range(count + 1, 3 * count + 1):
        if len(known_events(select(folder, held))) >= wanted:
            break
        held = choose_held_out(folder, more, group_of, {})
    return held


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


def find_leaks(
    sets: Mapping[str, DataFolder], identity: Identity
) -> Iterator[tuple[str, str, list[str]]]:
    """What training shares with `dev` or a test set, and `dev` with a test set.

    Yields the set that must give way, the one that it leaks from, and the recordings. The caller
    may drop those before it takes the next.
    """
    for guarded in sorted(sets, key=lambda key: sets[key].path.name == "dev"):
        if is_training(sets[guarded].path.name):
            continue
        held = set().union(*(identity(sets[guarded], name) for name in sets[guarded].audio))
        for key, folder in sets.items():
            gives_way = is_training(folder.path.name) or folder.path.name == "dev"
            names = folder.audio if gives_way and key != guarded else ()
            if leaks := [name for name in names if held & identity(folder, name)]:
                yield key, guarded, leaks


def drop_leaks(sets: dict[str, DataFolder], identity: Identity) -> None:
    for name, guarded, leaks in find_leaks(sets, identity):
        log.warning(
            "%s: dropped %d clips that share their audio or its origin with %s (%s)",
            *(name, len(leaks), guarded, a_few(leaks)),
        )
        sets[name] = select(sets[name], sets[name].audio.keys() - leaks)
