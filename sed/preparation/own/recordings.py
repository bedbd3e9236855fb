"""A user's folders of audio and labels, as a corpus."""

import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from sed.errors import UserError
from sed.events import event_table
from sed.formats.audio import AudioSource, find_audio, printable
from sed.formats.labels import ReadOptions
from sed.formats.text import Report, a_few, refuse_all
from sed.preparation.corpus import Corpus, Subset
from sed.preparation.own.discovery import LabelFinder
from sed.preparation.own.found import Found
from sed.preparation.own.matching import AudioIndex
from sed.preparation.own.sources import ROLES, Sources

log = logging.getLogger(__name__)
HELD_OUT = {"test": "test", "valid": "dev"}  # A role's set.
MOST_NAMED = 10  # Unread files.


def read_recordings(sources: Sources) -> Corpus:
    roles, ids = _find_recordings(sources)
    faults: list[str] = []
    index = AudioIndex({path: ids[path] for path in ids if roles[path] != "unlabelled"})
    folders = [*sources.train, *sources.valid, *sources.test]
    options = ReadOptions.parse(sources.columns, sources.encoding)
    found = LabelFinder(index, options, faults.append).search(sources.labels, folders)
    _settle_unlabelled(sources, roles, found, faults.append)

    def audio(named: dict[str, Path]) -> dict[str, AudioSource]:
        return {name: AudioSource(path, channel=sources.channel) for name, path in named.items()}

    def subsets(role: str) -> list[Subset]:
        """The role's strongly and weakly labelled recordings, as far as it has them."""
        paths = [path for path in ids if roles[path] == role]
        strong = [path for path in paths if path in found.events]
        weak = [path for path in paths if path in found.tags and path not in found.events]
        made = []
        if strong:
            spans = [(ids[path], span) for path in strong for span in found.events[path]]
            events = event_table((name, *span[1:4]) for name, span in spans)
            places = [span.place for _, span in spans]
            made.append(Subset(audio({ids[path]: path for path in strong}), events, places=places))
        if weak:
            tags = {ids[path]: sorted(found.tags[path]) for path in weak}
            made.append(Subset(audio({ids[path]: path for path in weak}), tags=tags))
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
        sets["train_unlabelled"] = Subset(audio(_ids(spare, [*sources.unlabelled, *sources.train])))
    return Corpus(sets, origin=_origins(sources, ids).get, faults=faults)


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
    return {_as_id(path.relative_to(root).as_posix()): path for path in paths}


def _as_id(name: str) -> str:
    """With what a data folder's line cannot hold spelt out."""
    return re.sub(
        r"^\s|[\t\n\r]", lambda found: ascii(found[0])[1:-1].replace(" ", "\\x20"), printable(name)
    )


def _origins(sources: Sources, ids: dict[Path, str]) -> dict[str, str]:
    """Each id's top-level subfolder, looking past any that holds all of the training audio."""
    if sources.split_by != "folder":
        return {}
    given = {folder for role in ROLES for folder in getattr(sources, role)}
    homes = {path: next(one for one in path.parents if one in given) for path in ids}
    training = [path for path in ids if homes[path] in sources.train]
    if len(sources.train) == 1 and training:
        homes |= dict.fromkeys(training, Path(os.path.commonpath([p.parent for p in training])))
    origins = {}
    for path, name in ids.items():
        *folders, _ = path.relative_to(homes[path]).parts
        if origin := folders[0] if folders else name.rpartition("/")[0]:
            origins[name] = origin
    groups = sorted({origins[ids[path]] for path in training if ids[path] in origins})
    log.info("kept together in the split: %d folders (%s)", len(groups), a_few(groups, 5))
    return origins


def _settle_unlabelled(
    sources: Sources, roles: dict[Path, str], found: Found, report: Report
) -> None:
    """A recording that no label file mentions is never taken to be silent unasked.

    Nor is it when asked, while a file that was not read may hold its labels.
    """
    bare = sorted(
        path for path, role in roles.items() if role != "unlabelled" and path not in found
    )
    suspects = found.suspects(bare)
    if bare and sources.without_labels == "error":
        if plain := [path for path in bare if path not in suspects]:
            report(
                f"{len(plain)} recordings have no labels ({a_few(plain)}): label them, or say what "
                "that means with `new --without_labels no_events` or `--without_labels unlabelled` "
                "(in a recipe: without_labels in local/recordings.yaml)"
            )
    elif bare and not (suspects and sources.without_labels == "no_events"):
        log.info("%d recordings without labels are taken as %s", len(bare), sources.without_labels)
    blocking = defaultdict(list)
    for path, reason in suspects.items() if sources.without_labels != "unlabelled" else ():
        blocking[reason].append(path)
    for reason, paths in blocking.items():
        report(f"{reason}. It may label {a_few(paths)}, which no other file does")
    others = set(found.others.values())
    reasons = [one.reason for one in found.unread if one.reason not in others]
    if bare:  # Then it matters why each was passed over.
        reasons += found.others.values()
    elif others:
        log.info("%d other files hold no labels (%s)", len(others), a_few(found.others))
    reasons = [reason for reason in reasons if reason not in blocking]
    for reason in reasons[:MOST_NAMED]:
        log.warning("warning: not taken for labels: %s", reason)
    if len(reasons) > MOST_NAMED:
        log.warning("warning: nor were %d more files", len(reasons) - MOST_NAMED)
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
            if role == (named[-1] if named else usual[0][0] if usual else "train"):
                gone.append(name)
    return list(dict.fromkeys(map(_as_id, gone)))
