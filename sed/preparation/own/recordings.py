"""A user's folders of audio and labels, as a corpus."""

import logging
import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from sed.errors import UserError
from sed.events import event_table
from sed.formats.audio import find_audio
from sed.formats.text import Report, a_few, refuse_all
from sed.preparation.corpus import Corpus, Subset
from sed.preparation.own.discovery import Found, LabelFinder
from sed.preparation.own.matching import AudioIndex
from sed.preparation.own.sources import ROLES, Sources

log = logging.getLogger(__name__)
HELD_OUT = {"test": "test", "valid": "dev"}  # A role's set.


def read_recordings(sources: Sources) -> Corpus:
    roles, ids = _find_recordings(sources)
    faults: list[str] = []
    index = AudioIndex({path: ids[path] for path in ids if roles[path] != "unlabelled"})
    folders = [*sources.train, *sources.valid, *sources.test]
    found = LabelFinder(index, faults.append).search(sources.labels, folders)
    _settle_unlabelled(sources, roles, found, faults.append)

    def subsets(role: str) -> list[Subset]:
        """The role's strongly and weakly labelled recordings, as far as it has them."""
        paths = [path for path in ids if roles[path] == role]
        strong = [path for path in paths if path in found.events]
        weak = [path for path in paths if path in found.tags and path not in found.events]
        made = [_strong(strong, ids, found)] if strong else []
        if weak:
            tags = {ids[path]: sorted(found.tags[path]) for path in weak}
            made.append(Subset({ids[path]: path for path in weak}, tags=tags))
        gone = _gone(role, sources, roles, found)
        return [replace(one, missing=gone) for one in made[:1]] + made[1:]

    sets = {"train_weak" if one.events is None else "train": one for one in subsets("train")}
    if not sets:
        refuse_all(faults or [f"no recording in {a_few(sources.train)} has labels: add --labels"])
    hold_out = {}
    for role, name in HELD_OUT.items():
        if not getattr(sources, role):
            hold_out[name] = getattr(sources, f"{role}_share")
        elif given := subsets(role):
            sets[name] = given[0]
            for weak in given[1:]:
                log.warning("%s: left out %d clips that have only tags", name, len(weak.audio))
        elif not faults:
            faults.append(f"no recording in {a_few(getattr(sources, role))} has labels: add them")
    best = next(iter(sets))
    sets[best] = replace(sets[best], hold_out=hold_out)
    if spare := _unlabelled(sources, roles, found):
        sets["train_unlabelled"] = Subset(_ids(spare, [*sources.unlabelled, *sources.train]))
    by_folder = sources.split_by == "folder"
    return Corpus(
        sets, origin=lambda name: name.rpartition("/")[0] if by_folder else None, faults=faults
    )


def _find_recordings(sources: Sources) -> tuple[dict[Path, str], dict[Path, str]]:
    """Each audio file's role and id. Where folders nest, the innermost decides."""
    given = [(folder, role) for role in ROLES for folder in getattr(sources, role)]
    roles: dict[Path, str] = {}
    for folder, role in sorted(given, key=lambda pair: -len(pair[0].parts)):
        if not (paths := find_audio(folder)):
            raise UserError(
                f"{folder}: found 0 audio files; name the folder that has the recordings"
            )
        if roles.keys() >= set(paths) and role not in roles.values():
            raise UserError(f"all audio in {folder} is in another set too: give each set its own")
        roles = dict.fromkeys(paths, role) | roles
    ids: dict[Path, str] = {}
    for role in ROLES:
        paths = sorted(path for path in roles if roles[path] == role)
        ids |= {path: name for name, path in _ids(paths, getattr(sources, role)).items()}
    return roles, ids


def _ids(paths: Sequence[Path], folders: Sequence[Path]) -> dict[str, Path]:
    """Paths below the folder that holds all of `folders`."""
    root = os.path.commonpath(folders) if paths else ""
    return {path.relative_to(root).as_posix(): path for path in paths}


def _settle_unlabelled(
    sources: Sources, roles: dict[Path, str], found: Found, report: Report
) -> None:
    """A recording that no label file mentions is never taken to be silent unasked."""
    bare = sorted(
        path for path, role in roles.items() if role != "unlabelled" and path not in found
    )
    if bare and sources.without_labels == "error":
        report(
            f"{len(bare)} recordings have no labels ({a_few(bare)}): label them, or say what that "
            "means with `new --without_labels no_events` or `--without_labels unlabelled` "
            "(in a recipe: without_labels in local/recordings.yaml)"
        )
        for reason in found.unused[:5]:
            report(f"not taken for labels: {reason}")
    elif bare:
        log.info("%d recordings without labels are taken as %s", len(bare), sources.without_labels)
        for reason in found.unused[:5]:
            log.warning("warning: not taken for labels: %s", reason)
    if sources.without_labels == "no_events":
        weak_roles = {roles[path] for path in found.tags} - {roles[path] for path in found.events}
        for path in bare:
            if roles[path] in weak_roles or not found.events:
                found.tags[path] = set()
            else:
                found.events[path] = []


def _unlabelled(sources: Sources, roles: dict[Path, str], found: Found) -> list[Path]:
    allowed = ("unlabelled", "train") if sources.without_labels == "unlabelled" else ("unlabelled",)
    return sorted(path for path, role in roles.items() if role in allowed and path not in found)


def _strong(paths: Sequence[Path], ids: dict[Path, str], found: Found) -> Subset:
    rows = [(ids[path], *event) for path in paths for event in found.events[path]]
    events = event_table(row[:4] for row in rows)
    return Subset({ids[path]: path for path in paths}, events, places=[row[4] for row in rows])


def _gone(role: str, sources: Sources, roles: dict[Path, str], found: Found) -> list[str]:
    """A listed recording without audio belongs to the folder in its name, or to its table's set."""
    homes = {folder.name: one for one in ROLES for folder in getattr(sources, one)}
    gone = [
        track.relative_to(folder).with_suffix("").as_posix()
        for track in found.orphans
        for folder in getattr(sources, role)
        if track.is_relative_to(folder)
    ]
    for file, names in found.gone.items():
        usual = Counter(roles[path] for path in found.covers[file]).most_common(1)
        for name in names:
            named = [homes[part] for part in PureWindowsPath(name).parts[:-1] if part in homes]
            if role == (named[-1] if named else usual[0][0]):
                gone.append(name)
    return list(dict.fromkeys(gone))
