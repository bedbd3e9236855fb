"""A user's folders of audio and labels, as a corpus."""

import logging
import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from sed.errors import UserError
from sed.formats.audio import AudioSource, find_audio, printable
from sed.formats.labels import Labels, ReadOptions, events_and_ranges
from sed.formats.text import a_few, refuse_all
from sed.preparation.corpus import Corpus, Subset
from sed.preparation.own.covering import cover_folders
from sed.preparation.own.discovery import LabelFinder
from sed.preparation.own.found import Found
from sed.preparation.own.matching import AudioIndex
from sed.preparation.own.sources import ROLES, Sources
from sed.preparation.own.unmentioned import settle_unmentioned

log = logging.getLogger(__name__)
HELD_OUT = {"test": "test", "valid": "dev"}  # A role's set.


def read_recordings(sources: Sources) -> Corpus:
    roles, ids = _find_recordings(sources)
    faults: list[str] = []
    index = AudioIndex({path: ids[path] for path in ids if roles[path] != "unlabelled"})
    folders = [*sources.train, *sources.valid, *sources.test]
    options = ReadOptions.parse(sources.columns, sources.encoding)
    options = replace(options, soft=sources.soft_labels)
    found = LabelFinder(index, options, faults.append).search(sources.labels, folders)
    settle_unmentioned(sources, roles, found, faults.append)
    cover_folders(sources, roles, found, faults.append)
    classes, said = found.classes(), {}

    def audio(named: dict[str, Path]) -> dict[str, AudioSource]:
        return {name: AudioSource(path, channel=sources.channel) for name, path in named.items()}

    def subsets(role: str) -> list[Subset]:
        """The role's strongly and weakly labelled recordings, as far as it has them."""
        made = []
        for timed in True, False:
            paths = [path for path in ids if roles[path] == role and path in found.said]
            if own := {path: ids[path] for path in paths if found.said[path].timed == timed}:
                labels = said[role, timed] = found.labels(own, timed)
                events, annotated = events_and_ranges(labels, {}, classes)
                named = audio({name: path for path, name in own.items()})
                made.append(
                    Subset(named, events, labels.tags, places=labels.places, annotated=annotated)
                )
        gone = _gone(role, sources, roles, found)
        return [replace(one, missing=gone) for one in made[:1]] + made[1:]

    sets = {"train_weak" if one.events is None else "train": one for one in subsets("train")}
    if not sets:
        mend = "judge some rows of the table" if found.judged else "add --labels"
        refuse_all(faults or [f"no recording in {a_few(sources.train)} has labels: {mend}"])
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
    verdicts = said.get(("train", True), Labels(()))
    return Corpus(sets, origin=_origins(sources, ids).get, faults=faults, verdicts=verdicts)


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
