"""Detections, and the recordings that they were looked for in: their sites, starts and lengths."""

import filecmp
import json
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from os.path import commonpath
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from sed.errors import UserError
from sed.formats.audio import name_recordings, printable, probe_audio
from sed.formats.detections import LIVE
from sed.formats.labels import ReadOptions
from sed.formats.labels.reading import OFFSET_SLACK
from sed.formats.manifest import Listened, Manifest, read_manifests
from sed.formats.numbers import parse_seconds
from sed.formats.recorders import IN_NAME, Start
from sed.formats.text import a_few, read_text
from sed.labels.classes import match_classes, read_class_map
from sed.labels.detections import read_detections
from sed.labels.loader import label_files
from sed.labels.matching import match_recordings
from sed.monitoring.clock import BY_PATTERN, Clock
from sed.progress import progress

log = logging.getLogger(__name__)
SITE_RULES = ("folder", "prefix", "none")
ONE_SITE = "all"
# Recorders make these folders themselves, and some put the day before a name.
NO_SITE = re.compile(r"(19|20)\d\d([-_]?[01]\d([-_]?[0-3]\d)?)?|Data2?|")
DAY = re.compile(r"[-_ ]*(?<!\d)(19|20)\d\d([-_]?)[01]\d\2[0-3]\d([-_T]\d{6})?(?!\d)")


class Survey(NamedTuple):
    """The `filename` of the events is a key of `recordings`.

    For those that a manifest lists, `runs` has the newest one, and `classes` those listened for.
    """

    recordings: dict[str, Listened]
    events: pd.DataFrame
    runs: dict[str, Manifest]
    classes: dict[str, frozenset[str]]

    def listened_for(self) -> frozenset[str]:
        return frozenset[str]().union(*set(self.classes.values()))

    def detected(self) -> frozenset[str]:
        return frozenset(self.events["event_label"].unique())


def audio_files(inputs: Sequence[Path]) -> dict[str, Path]:
    if absent := [path for path in inputs if not path.exists()]:
        raise UserError(f"{absent[0]}: no such file or folder")
    return {printable(name): path for name, path in name_recordings(inputs).items()}


def noted_paths(runs: Iterable[Manifest]) -> dict[str, Path]:
    """Where `detect` found each name, if that is one place."""
    pairs = {(one.name, one.path) for run in runs for one in run.recordings}
    uses = Counter(name for name, _ in pairs)
    return {name: path for name, path in pairs if uses[name] == 1}


def locate(
    names: Collection[str],
    noted: Mapping[str, Path],
    files: Mapping[str, Path],
    options: ReadOptions,
) -> dict[str, str]:
    """The one of `files` that each name means.

    Audio that is still where `detect` found it goes by its path, so that it is never taken for
    another site's file of the same name. Live audio has no name, so it is a lone file.
    """
    if list(names) == [LIVE] and len(files) == 1:
        return dict.fromkeys(names, *files)
    whole = {n: printable(noted[n]) if n in noted and noted[n].is_file() else n for n in names}
    meant = match_recordings(whole.values(), files, any_folder=options.ignores("folder"))
    return {name: meant[path] for name, path in whole.items() if path in meant}


def read_survey(path: Path, audio: Sequence[Path], clock: Clock, options: ReadOptions) -> Survey:
    """The recordings are those of the manifests, or else those in `audio`, or in a JSON file."""
    if not path.exists():
        raise UserError(f"{path}: no such file or folder")
    runs, files = read_manifests(path), audio_files(audio) if audio else {}
    ours = {file: run for file, run in runs.items() if not run.edited}
    others = [file for file in (label_files(path) if path.is_dir() else ()) if file not in ours]
    if ours and len(ours) == len(runs) and not (others and audio):
        if others:
            log.warning("warning: not counted, as `detect` did not write it: %s", a_few(others))
        survey = _from_manifests(ours)
        return _only(survey, files, clock, options) if audio else survey
    events = read_detections(path, options)
    recordings = _probed(files, clock) if audio else _listed(path, clock)
    paths = {name: one.path for name, one in recordings.items()}
    meant = locate(events["filename"].cat.categories, noted_paths(runs.values()), paths, options)
    if lacking := [name for name in events["filename"].unique() if name not in meant]:
        raise UserError(
            f"{path} has events of {a_few(lacking)}, which is not among the readable recordings: "
            "name the same audio that `detect` was given"
        )
    events["filename"] = events["filename"].map(meant).astype("category")
    durations = events["filename"].map({n: one.duration for n, one in recordings.items()})
    for late in events[events["onset"] > durations.astype(float) + OFFSET_SLACK].itertuples():
        raise UserError(
            f"{path} has an event at {late.onset:g} s of {late.filename}, which lasts "
            f"{recordings[late.filename].duration:g} s: is it other audio?"
        )
    return Survey(recordings, events, {}, {})


def _from_manifests(runs: Mapping[Path, Manifest]) -> Survey:
    """Each class of each recording comes from the newest run that listened for it."""
    keys = {path: name for name, path in noted_paths(runs.values()).items()}
    survey, tables, repeated = Survey({}, pd.DataFrame(), {}, {}), [], set()
    spelling = match_classes(label for run in runs.values() for label in run.thresholds)
    for file, run in progress(list(runs.items())[::-1], "Reading"):
        own = {one.name: keys.setdefault(one.path, printable(one.path)) for one in run.recordings}
        events, classes = read_detections(file), frozenset(spelling[c] for c in run.thresholds)
        names = events["filename"].cat.categories
        if len(own) == 1:  # A track is named after its file, and not after the recording.
            meant = dict.fromkeys(names, *own.values())
        else:
            paths = {one.name: one.path for one in run.recordings}
            meant = {name: own[one] for name, one in match_recordings(names, paths).items()}
        events["filename"] = events["filename"].map(meant)
        events["event_label"] = events["event_label"].map(lambda c: spelling.get(c, c))
        superseded = defaultdict(list)  # By the classes of the newer runs; empty stands for all.
        for one in run.recordings:
            if (key := own[one.name]) not in survey.recordings:
                survey.recordings[key], survey.runs[key], survey.classes[key] = one, run, classes
            else:
                superseded[newer := survey.classes[key]].append(key)
                survey.classes[key] = newer and classes and newer | classes
        for newer, again in superseded.items():
            is_stale = events["event_label"].isin(newer) | (not newer)
            events = events[~(is_stale & events["filename"].isin(again))]
            repeated.update(again)
        tables.append(events)
    if repeated:
        log.info("Of the runs that listened to %s, the newest counts.", a_few(sorted(repeated)))
    return survey._replace(events=pd.concat(tables, ignore_index=True))


def _only(survey: Survey, files: Mapping[str, Path], clock: Clock, options: ReadOptions) -> Survey:
    """The recordings that are among `files`, with the starts that those state."""
    paths = {key: one.path for key, one in survey.recordings.items()}
    if not (meant := locate(paths, paths, files, options)):
        raise UserError(f"no audio for {a_few(paths)}: name the same that `detect` was given")
    if others := [key for key in paths if key not in meant]:
        log.info("Left out %d recordings that are not in AUDIO: %s", len(others), a_few(others))
    if unheard := sorted(files.keys() - meant.values()):
        log.warning("warning: not counted, as `detect` did not listen to it: %s", a_few(unheard))
    recordings = {
        key: survey.recordings[key]._replace(start=clock.start_of(files[name]))
        if clock.pattern or survey.recordings[key].start.source != BY_PATTERN
        else survey.recordings[key]
        for key, name in meant.items()
    }
    return survey._replace(recordings=recordings)


def _probed(files: Mapping[str, Path], clock: Clock) -> dict[str, Listened]:
    recordings = {}
    for name, path in progress(files.items(), "Reading headers"):
        try:
            recordings[name] = Listened(
                name, path, probe_audio(path).duration, clock.start_of(path)
            )
        except (UserError, OSError) as error:
            log.warning("warning: not counted as recorded: %s", error)
    return recordings


def _listed(path: Path, clock: Clock) -> dict[str, Listened]:
    """Of `detect`'s formats, JSON alone lists the recordings."""
    try:
        listed = [(str(one["filename"]), one) for one in json.loads(read_text(path))]
    except (UserError, ValueError, LookupError, TypeError):
        raise UserError(
            f"{path} does not say which recordings were listened to, and `detect` left no note of "
            "it as it is now: after it, name the audio that was listened to"
        ) from None
    recordings = {}
    for name, one in listed:
        try:
            if not (duration := parse_seconds(str(one.get("duration")))) > 0:
                raise ValueError("the duration must be above 0")
            if "start" not in one:
                start = clock.start_of(Path(name))
            elif one["start"] is None:
                start = Start(None, "`detect` found none")
            else:
                start = Start(datetime.fromisoformat(str(one["start"])), path.name)
        except ValueError as error:
            raise UserError(f"{path}, the duration or start of {name}: {error}") from None
        recordings[name] = Listened(name, Path(name), duration, start)
    return recordings


def renamed(survey: Survey, class_map: Path, encoding: str | None) -> Survey:
    """Under the user's names, without the recordings in which none of those was listened for."""
    known = sorted(survey.listened_for() | survey.detected())
    names = read_class_map(class_map, known, encoding=encoding)
    mapped = {
        own: frozenset(names.detected[label] for label in own if label in names.detected)
        for own in set(survey.classes.values())
    }
    classes = {key: mapped[own] for key, own in survey.classes.items()}
    unheard = {key for key, own in survey.classes.items() if own and not classes[key]}
    recordings = {key: one for key, one in survey.recordings.items() if key not in unheard}
    if known and not names.detected:
        raise UserError(f"{class_map} maps none of {a_few(known)}: put those in its first column")
    return Survey(recordings, names.apply(survey.events), survey.runs, classes)


def copies_among(survey: Survey, places: Mapping[str, Hashable]) -> set[str]:
    """The recordings that have the place and the bytes of one with a shorter name."""
    uses, first, copies = Counter(places.values()), dict[Hashable, Path](), set()
    for key in sorted((key for key in places if uses[places[key]] > 1), key=len):
        with suppress(OSError), (path := survey.recordings[key].path).open("rb") as file:
            file.seek(path.stat().st_size // 2)
            original = first.setdefault((places[key], hash(file.read(4096))), path)
            if original != path and filecmp.cmp(original, path, shallow=False):
                copies.add(key)
    return copies


def starts_of(survey: Survey, clock: Clock) -> dict[str, Start]:
    """In the zones of `clock`, or where that has none, in those that `detect` was given."""
    stated: dict[tuple[str | None, ...], dict[str, Start]] = {}
    for key, one in survey.recordings.items():
        zones = (run.recorder_zone, run.timezone) if (run := survey.runs.get(key)) else ()
        start = clock.pattern.start(one.path) if clock.pattern else one.start
        stated.setdefault(zones, {})[key] = start
    times = [start.time for own in stated.values() for start in own.values() if start.time]
    if clock.recorder_zone and times and all(time.tzinfo for time in times):
        log.warning("warning: every start has a zone, so --recorder_zone changes none of them")
    return {
        key: start
        for zones, own in stated.items()
        for key, start in clock.or_zones(*zones).in_zones(own).items()
    }


def sites_of(survey: Survey, rule: str) -> dict[str, str]:
    """`rule` is one of `SITE_RULES`, or a regular expression whose first group is the site."""
    paths = {key: one.path for key, one in survey.recordings.items()}
    homes = {key: paths[key].parents[one.name.count("/")] for key, one in survey.recordings.items()}
    common = Path(commonpath(set(homes.values())))
    if rule == "folder":
        roots = {key: ((run := survey.runs.get(key)) and run.root) or common for key in paths}
        outer = _root_names(set(roots.values()))
        return {
            key: _folder(path.relative_to(roots[key])) or outer[roots[key]] or _prefix(path)
            for key, path in paths.items()
        }
    if rule in SITE_RULES:
        return {key: ONE_SITE if rule == "none" else _prefix(path) for key, path in paths.items()}
    try:
        pattern = re.compile(rule)
    except re.error as error:
        raise UserError(f"--site {rule}: {error}") from None
    if not pattern.groups:
        raise UserError(f"--site {rule}: give {', '.join(SITE_RULES)}, or a regex with a (group)")
    places = {key: printable(path.relative_to(common).as_posix()) for key, path in paths.items()}
    sites = {key: (found := pattern.search(place)) and found[1] for key, place in places.items()}
    if lacking := [places[key] for key, site in sites.items() if not site]:
        raise UserError(f"--site {rule} finds no site in {a_few(lacking)}")
    return {key: str(site) for key, site in sites.items()}


def _named_folders(folders: Iterable[str]) -> list[str]:
    """Without dates and recorders' own folders. Months and days lie within a year's folder."""
    named, dated = [], False
    for folder in map(printable, folders):
        folder = DAY.sub("", folder).lstrip("-_ ") if DAY.search(folder) else folder
        dated = bool(NO_SITE.fullmatch(folder) or (dated and re.fullmatch(r"[0-3]\d", folder)))
        named += [folder] * (not dated)
    return named


def _folder(path: Path) -> str:
    return next(iter(_named_folders(path.parts[:-1])), "")


def _root_names(roots: Collection[Path]) -> dict[Path, str]:
    """Where runs were given different folders, those tell their sites apart."""
    named = {root: Path(*_named_folders(root.parts)) for root in roots}
    if len(distinct := sorted(set(named.values()))) == 1:
        return dict.fromkeys(roots, "")
    uses = Counter(path.name for path in distinct)
    common = commonpath(distinct)
    return {
        root: path.name if uses[path.name] == 1 else path.relative_to(common).as_posix()
        for root, path in named.items()
    }


def _prefix(path: Path) -> str:
    """What stands before the time in the file's name, without a Song Meter's channels."""
    found = IN_NAME.search(name := printable(path.name))
    return (found and re.sub(r"(__[01]_|_0\+1)?[-_ .]*$", "", name[: found.start()])) or ONE_SITE
