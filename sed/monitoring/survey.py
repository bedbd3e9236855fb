"""Detections, and the recordings that they were looked for in: their sites, starts and lengths."""

import json
import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import takewhile
from pathlib import Path

import numpy as np
import pandas as pd

from sed.errors import UserError
from sed.formats.audio import name_recordings, printable, probe_audio
from sed.formats.labels import ReadOptions
from sed.formats.labels.reading import OFFSET_SLACK
from sed.formats.manifest import Listened, read_manifests
from sed.formats.numbers import parse_seconds
from sed.formats.recorders import IN_NAME, Start
from sed.formats.text import a_few, read_text
from sed.labels.detections import read_detections
from sed.labels.matching import match_recordings
from sed.monitoring.clock import Clock
from sed.progress import progress

log = logging.getLogger(__name__)
SITE_RULES = ("folder", "prefix", "none")
ONE_SITE = "all"
# Recorders make these folders themselves.
NO_SITE = re.compile(r"(19|20)\d\d([-_]?[01]\d([-_]?[0-3]\d)?)?|Data2?")


@dataclass(frozen=True)
class Survey:
    """`events` has onset, offset, event_label, and `recording`: a place in `recordings`.

    `classes` were listened for, if that is known.
    """

    recordings: list[Listened]
    events: pd.DataFrame
    classes: Sequence[str] = ()


def read_survey(path: Path, audio: Sequence[Path], clock: Clock, options: ReadOptions) -> Survey:
    """The recordings are those in `audio`, or else those that `detect` noted or listed."""
    if not path.exists():
        raise UserError(f"{path}: no such file or folder")
    notes = {f: one for f, one in read_manifests(path).items() if path.is_dir() or not one.edited}
    if not audio and notes:
        recordings, tables, classes = list[Listened](), [], set[str]()
        for file, note in progress(notes.items(), "Reading"):
            own, labels = note.recordings, note.thresholds if len(note.thresholds) <= 50 else ()
            events = _placed(read_detections(file), own, file, its_only=path.is_dir())
            tables.append(events.assign(recording=events["recording"] + len(recordings)))
            recordings += own
            classes.update(labels)
        return Survey(recordings, pd.concat(tables, ignore_index=True), sorted(classes))
    events = read_detections(path, options)
    recordings = _probed(audio, clock) if audio else _listed(path, clock)
    return Survey(recordings, _placed(events, recordings, path))


def _probed(audio: Sequence[Path], clock: Clock) -> list[Listened]:
    if absent := [path for path in audio if not path.exists()]:
        raise UserError(f"{absent[0]}: no such file or folder")
    recordings = []
    for name, path in progress(name_recordings(audio).items(), "Reading headers"):
        try:
            duration = probe_audio(path).duration
        except (UserError, OSError) as error:
            log.warning("warning: not counted as recorded: %s", error)
        else:
            recordings.append(Listened(printable(name), path, duration, clock.start_of(path)))
    return recordings


def _listed(path: Path, clock: Clock) -> list[Listened]:
    """Of `detect`'s formats, JSON alone lists the recordings."""
    try:
        listed = [(str(one["filename"]), one) for one in json.loads(read_text(path))]
    except (UserError, ValueError, LookupError, TypeError):
        raise UserError(
            f"{path} does not say which recordings were listened to, and `detect` left no note of "
            "it as it is now: after it, name the audio that `detect` was given"
        ) from None
    recordings = []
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
        recordings.append(Listened(name, Path(name), duration, start))
    return recordings


def _placed(
    events: pd.DataFrame, recordings: Sequence[Listened], file: Path, its_only: bool = False
) -> pd.DataFrame:
    """With each event's recording. `its_only` says that the file is about the one recording."""
    names, numbers = events["filename"].cat.categories, {}
    for number, one in enumerate(recordings):
        numbers[one.name] = number
    audio = {one.name: one.path if one.path.is_absolute() else None for one in recordings}
    paths = {printable(one.path): number for number, one in enumerate(recordings)}
    if its_only:
        found = dict.fromkeys(names, 0)
    else:
        found = {name: paths[name] for name in names if name in paths and name not in numbers}
        matched = match_recordings([name for name in names if name not in found], audio)
        found |= {name: numbers[known] for name, known in matched.items()}
    codes = events["filename"].cat.codes.to_numpy()
    places = np.array([found.get(name, -1) for name in names], int)[codes]
    if (places < 0).any():
        raise UserError(
            f"{file} has events of {a_few(events['filename'][places < 0].unique())}, which is not "
            "among the readable recordings: name the same audio that `detect` was given"
        )
    durations = np.array([one.duration for one in recordings])[places]
    for row in np.flatnonzero(events["onset"].to_numpy() > durations + OFFSET_SLACK)[:1]:
        raise UserError(
            f"{file} has an event at {events['onset'].iloc[row]:g} s of "
            f"{recordings[places[row]].name}, which lasts {durations[row]:g} s: is it other audio?"
        )
    return events[["onset", "offset", "event_label"]].assign(recording=places)


def sites_of(recordings: Sequence[Listened], rule: str) -> list[str]:
    """`rule` is one of `SITE_RULES`, or a regular expression whose first group is the site."""
    places = _places(recordings)
    if rule == "none":
        return [ONE_SITE] * len(places)
    if rule in SITE_RULES:
        return [(rule == "folder" and _folder(one)) or _prefix(one) or ONE_SITE for one in places]
    try:
        pattern = re.compile(rule)
    except re.error as error:
        raise UserError(f"--site {rule}: {error}") from None
    if not pattern.groups:
        raise UserError(f"--site {rule}: give {', '.join(SITE_RULES)}, or a regex with a (group)")
    sites = [(found := pattern.search(place)) and found[1] for place in places]
    if lacking := [place for place, site in zip(places, sites, strict=True) if not site]:
        raise UserError(f"--site {rule} finds no site in {a_few(lacking)}")
    return list(map(str, sites))


def _places(recordings: Sequence[Listened]) -> list[str]:
    """The names, after the folders that tell the inputs of `detect` apart."""
    homes = [one.path.parts[: -1 - one.name.count("/")] for one in recordings]
    levels = zip(*set(homes), strict=False)
    shared = len(list(takewhile(lambda folders: len(set(folders)) == 1, levels)))
    pairs = zip(homes, recordings, strict=True)
    return [printable("/".join([*home[shared:], one.name])) for home, one in pairs]


def _folder(place: str) -> str:
    """The outermost that is no date. Months and days lie within a year's folder."""
    dated = False
    for folder in place.split("/")[:-1]:
        dated = bool(NO_SITE.fullmatch(folder) or (dated and re.fullmatch(r"[0-3]\d", folder)))
        if not dated:
            return folder
    return ""


def _prefix(place: str) -> str:
    """What stands before the time in the file's name, without a Song Meter's channels."""
    name = place.rpartition("/")[2]
    found = IN_NAME.search(name)
    return re.sub(r"(__[01]_|_0\+1)?[-_ .]*$", "", name[: found.start()]) if found else ""
