"""A user's folders of audio and labels, as a corpus."""

import logging
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from sed.annotations import ACCEPTED, RANGE, REJECTED, STRONG, UNJUDGED, Annotations
from sed.errors import UserError
from sed.events import CONFIDENCE
from sed.formats.audio import AudioSource, find_audio, printable, probe_audio
from sed.formats.labels import ReadOptions
from sed.formats.labels.reading import check_times
from sed.formats.text import Report, a_few, refuse_all
from sed.labels.discovery import LabelSearch
from sed.preparation.corpus import Corpus, Subset
from sed.preparation.own.coverage import kind_of, settle_coverage
from sed.preparation.own.sources import ROLES, Sources

log = logging.getLogger(__name__)
HELD_OUT = {"test": "test", "valid": "dev"}  # A role's set.


def read_recordings(sources: Sources) -> Corpus:
    roles, ids = _find_recordings(sources)
    faults: list[str] = []
    # Until they are in their sets, where ids may repeat, recordings go by their paths.
    paths = {printable(path): path for path in ids if roles[path] != "unlabelled"}
    options = ReadOptions.parse(sources.columns, sources.encoding)
    options = replace(options, soft=sources.soft_labels, channel=sources.channel)
    folders = [*sources.train, *sources.valid, *sources.test]
    search = LabelSearch(paths, folders, options, faults.append, sources.ignore)
    labels = search.search(sources.labels)
    _say_how_taken(labels)
    _check_ranges(labels, paths, faults.append)
    role_of = {one: roles[path] for one, path in paths.items()}
    labels = settle_coverage(labels, search, sources, role_of)
    classes = set(labels.present["event_label"])
    kinds = {one: kind_of(labels.rows.get(one, ())) for one in paths}
    parts: dict[tuple[str, str], Annotations] = {}

    def audio(named: Mapping[str, Path]) -> dict[str, AudioSource]:
        return {name: AudioSource(path, channel=sources.channel) for name, path in named.items()}

    def subsets(role: str) -> list[Subset]:
        """The role's strongly and weakly labelled recordings, as far as it has them."""
        made = []
        for kind in "strong", "weak":
            if own := [one for one in paths if role_of[one] == role and kinds[one] == kind]:
                rows = {ids[paths[one]]: labels.rows[one] for one in own}
                part = parts[role, kind] = Annotations(rows, kind)
                subset = Subset.of(audio({ids[paths[n]]: paths[n] for n in own}), part, classes)
                tags = part.tags and {name: tuple(sorted(tags)) for name, tags in part.tags.items()}
                made.append(replace(subset, tags=tags))
        missing = _missing(role, sources, role_of, search)
        return [replace(one, missing=missing) for one in made[:1]] + made[1:]

    sets = {"train_weak" if one.events is None else "train": one for one in subsets("train")}
    if not sets:
        mend = "judge some rows of the table" if labels.kinds[UNJUDGED] else "add --labels"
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
    spare = [path for path in ids if roles[path] == "unlabelled"]
    if sources.without_labels == "unlabelled":
        spare += (paths[one] for one in paths if role_of[one] == "train" and not kinds[one])
    if spare:
        named = _ids(sorted(spare), [*sources.unlabelled, *sources.train])
        sets["train_unlabelled"] = Subset(audio(named))
    strong = parts.get(("train", STRONG))
    verdicts = strong.verdicts if strong and len(strong.verdicts) else None
    origin, folds = _origins(sources, ids).get, sources.folds or ()
    return Corpus(sets, origin=origin, faults=faults, verdicts=verdicts, folds=folds)


def _say_how_taken(labels: Annotations) -> None:
    for note in labels.notes:
        log.warning("warning: %s", note)
    if labels.events is not None and CONFIDENCE in labels.events:
        log.info(
            "%s: the confidences are taken as soft labels. If every row is a true event, add "
            "--columns confidence=none",
            a_few(labels.present["file"][(labels.events[CONFIDENCE] != 1).to_numpy()].unique()),
        )
    if labels.kinds[ACCEPTED] or labels.kinds[REJECTED]:
        right, relabelled = labels.verdicts["right"], (labels.verdicts["new_label"] != "").sum()
        log.info(
            "%s: %d spans are accepted, %d rejected (%d of them relabelled) and %d disputed. "
            "Verdicts say nothing of the rest of a recording",
            a_few(labels.of_kind(ACCEPTED, REJECTED)["file"].unique()),
            *((right == 1).sum(), (right == 0).sum(), relabelled, right.isna().sum()),
        )


def _check_ranges(labels: Annotations, paths: Mapping[str, Path], report: Report) -> None:
    """The events are checked with the sets, which no longer know where a range was written."""
    ranges, durations = labels.of_kind(RANGE, REJECTED), {}
    for one in ranges["filename"][ranges["onset"] > 0].unique():
        with suppress(UserError):  # Reported with the rest of the audio.
            durations[one] = probe_audio(paths[one]).duration
    check_times(ranges[["filename", "onset"]], ranges["place"], durations, report)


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


def _missing(
    role: str, sources: Sources, role_of: Mapping[str, str], search: LabelSearch
) -> list[str]:
    """A listed recording without audio belongs to the folder in its name, or to its table's set."""
    homes = {folder.name: one for one in ROLES for folder in getattr(sources, one)}
    missing: list[str] = []
    for file, names in search.missing.items():
        if file not in search.files:  # It is a track.
            folders = filter(file.is_relative_to, getattr(sources, role))
            missing += (file.relative_to(one).with_suffix("").as_posix() for one in folders)
            continue
        ((usual, _),) = Counter(map(role_of.get, search.files[file].rows)).most_common(1)
        for name in names:
            named = [homes[part] for part in PureWindowsPath(name).parts[:-1] if part in homes]
            if role == (named[-1] if named else usual):
                missing.append(name)
    return list(dict.fromkeys(map(_as_id, missing)))
