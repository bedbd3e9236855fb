"""A data folder: one set's audio and labels, as plain text. docs/data.md describes the files."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from sed.errors import UserError
from sed.events import COLUMNS
from sed.formats.audio import AudioSource, probe_audio
from sed.formats.files import atomic_folder, check_version, read_json, write_text
from sed.formats.labels import Labels, check_event, class_name, join_tags, read_labels
from sed.formats.numbers import parse_seconds
from sed.formats.tables import table_text
from sed.formats.text import Report, a_few, read_lines, refuse

FORMAT_VERSION = 1
SEGMENT_COLUMNS = ["segment", *COLUMNS]
IN_HDF5 = re.compile(r"(.+?\.(?:h5|hdf5|hdf)):(.+)", re.IGNORECASE)


@dataclass(frozen=True)
class DataFolder:
    """Recordings are keyed by id, the `filename` of the label tables.

    With `events` or `tags`, every recording in `audio` is labelled, if only as having no events.
    The labels of `missing` recordings, whose audio is gone, are left out.
    """

    path: Path
    audio: dict[str, AudioSource]
    durations: dict[str, float]
    classes: tuple[str, ...]
    events: pd.DataFrame | None = None
    tags: dict[str, tuple[str, ...]] | None = None
    segments: pd.DataFrame | None = None
    missing: tuple[str, ...] = ()
    unscored_classes: tuple[str, ...] = ()

    @property
    def kind(self) -> Literal["strong", "weak", "unlabelled"]:
        if self.events is not None:
            return "strong"
        return "unlabelled" if self.tags is None else "weak"


def read_data_folder(path: Path, report: Report = refuse) -> DataFolder:
    path = Path(path)
    if not (path / "wav.scp").is_file():
        raise UserError(f"{path} is not a data folder (no wav.scp): `./run.sh --stage 0` makes it")
    info = _read_info(path / "info.json")
    audio = _read_wav_scp(path / "wav.scp", info.get("hdf5_rate"), report)
    durations = _read_utt2dur(path / "utt2dur", audio, report)
    classes = tuple(map(class_name, _read_names(path / "classes.txt")))
    missing = _read_names(path / "missing.txt")
    events = tags = segments = None
    tables = [table for table in (path / "events.tsv", path / "tags.tsv") if table.exists()]
    if len(tables) == 2:
        report(f"{path} has both events.tsv and tags.tsv: put each kind in a set of its own")
    if tables:
        labels = read_labels(tables[0], report, classes)
        _check_labels(tables[0], labels, audio, missing, classes, report)
        check_times(labels, durations, report)
        if labels.events is not None:
            events = labels.events.loc[labels.events["filename"].isin(audio), COLUMNS]
            events = events.reset_index(drop=True)
        if labels.tags is not None:
            tags = {name: labels.tags.get(name, ()) for name in audio}
    if (path / "segments").exists():
        segments = _read_segments(path / "segments", durations, classes, report)
    unscored = tuple(info.get("unscored_classes", ()))
    return DataFolder(path, audio, durations, classes, events, tags, segments, missing, unscored)


def write_data_folder(folder: DataFolder) -> None:
    """Write `folder.path` whole, replacing whatever is there."""
    with atomic_folder(folder.path) as partial:
        for name, text in data_files(folder).items():
            write_text(partial / name, text)


def data_files(folder: DataFolder) -> dict[str, str]:
    """The text of each file in a data folder."""
    for name in (*folder.audio, *folder.classes):
        if not name or name != name.strip() or re.search(r"[\t\n\r\ud800-\udfff]", name):
            raise UserError(
                f"{name!r} cannot name a recording or a class: rename it in UTF-8, "
                "without tabs, line breaks or spaces at its ends"
            )
    rates = {source.hdf5_rate for source in folder.audio.values()} - {None}
    if len(rates) > 1:
        raise UserError(f"{folder.path}: its HDF5 audio has several rates; make a set for each")
    info = {
        "format_version": FORMAT_VERSION,
        "hdf5_rate": next(iter(rates), None),
        "unscored_classes": folder.unscored_classes,
    }
    absolute = {
        name: AudioSource(source.path.absolute(), source.key)
        for name, source in folder.audio.items()
    }
    files = {
        "info.json": json.dumps(info, indent=2, ensure_ascii=False) + "\n",
        "wav.scp": _lines(absolute.items()),
        "utt2dur": _lines((name, folder.durations[name]) for name in folder.audio),
        "classes.txt": _lines(zip(folder.classes)),
    }
    if folder.events is not None:
        eventful = set(folder.events["filename"])
        quiet = [(name, "", "", "") for name in folder.audio if name not in eventful]
        rows = folder.events[COLUMNS].itertuples(index=False)
        files["events.tsv"] = table_text([COLUMNS, *rows, *quiet])
    elif folder.tags is not None:
        tagged = [(name, join_tags(folder.tags.get(name, ()))) for name in folder.audio]
        files["tags.tsv"] = table_text([("filename", "event_labels"), *tagged])
    if folder.segments is not None:
        files["segments"] = _lines(folder.segments[SEGMENT_COLUMNS].itertuples(index=False))
    if folder.missing:
        files["missing.txt"] = _lines(zip(folder.missing))
    return files


def check_times(labels: Labels, durations: dict[str, float], report: Report) -> None:
    """An offset may pass the audio's end, as official labels do. An onset may not."""
    if labels.events is None:
        return
    events = labels.events
    for place, name, onset in zip(labels.places, events["filename"], events["onset"], strict=True):
        if name in durations and onset > durations[name]:
            report(
                f"{place}: the onset {onset:g} is past the end of {name} "
                f"({durations[name]:g} s); times are seconds from the recording's start"
            )


def _lines(rows: Iterable[Sequence[object]]) -> str:
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


def _fields(path: Path, count: int) -> Iterator[tuple[str, list[str]]]:
    """Each line's place and `count` fields: split at tabs, or without any at spaces as in Kaldi."""
    for number, line in read_lines(path):
        fields = [
            field.strip()
            for field in line.strip().split("\t" if "\t" in line.strip() else None, count - 1)
        ]
        yield f"{path}, row {number}", fields + [""] * (count - len(fields))


def _read_info(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    info = read_json(path)
    if not isinstance(info, dict):
        raise UserError(f"{path} must hold a JSON object: mend it, or delete it")
    check_version(path, info.get("format_version", FORMAT_VERSION), FORMAT_VERSION)
    return info


def _read_names(path: Path) -> tuple[str, ...]:
    lines = read_lines(path) if path.exists() else []
    return tuple(dict.fromkeys(line.strip() for _, line in lines))


def _read_wav_scp(path: Path, hdf5_rate: int | None, report: Report) -> dict[str, AudioSource]:
    audio: dict[str, AudioSource] = {}
    for place, (name, where) in _fields(path, 2):
        if not where or where.endswith("|"):
            report(f"{place}: expected an id and then a path; shell pipes are not run")
        elif name in audio:
            report(f"{place}: the id {name!r} is used twice; an id with spaces ends with a tab")
        elif found := IN_HDF5.fullmatch(where):
            audio[name] = AudioSource(path.parent.absolute() / found[1], found[2], hdf5_rate)
        else:
            audio[name] = AudioSource(path.parent.absolute() / where)
    return audio


def _read_utt2dur(path: Path, audio: dict[str, AudioSource], report: Report) -> dict[str, float]:
    """The audio itself gives the durations that the file lacks."""
    stated = {}
    for place, (name, cell) in _fields(path, 2) if path.exists() else ():
        try:
            if (seconds := parse_seconds(cell)) <= 0:
                raise ValueError("a duration must be above 0")
            stated[name] = seconds
        except ValueError as error:
            report(f"{place}: {error}")
    durations = {}
    for name, source in audio.items():
        try:
            durations[name] = stated.get(name) or probe_audio(source).duration
        except UserError as error:
            report(str(error))
    return durations


def _check_labels(
    path: Path,
    labels: Labels,
    audio: dict[str, AudioSource],
    missing: Sequence[str],
    classes: Sequence[str],
    report: Report,
) -> None:
    if (labels.events if path.name == "events.tsv" else labels.tags) is None:
        columns = " ".join(COLUMNS) if path.name == "events.tsv" else "filename event_labels"
        report(f"{path} needs the columns {columns}")
    if strangers := sorted(set(labels.recordings) - set(audio) - set(missing)):
        report(
            f"{path} names {len(strangers)} recordings that wav.scp lacks ({a_few(strangers)}): "
            "add them there, or delete their rows"
        )
    if unlisted := sorted(set(audio) - set(labels.recordings)):
        report(
            f"{path} says nothing of {len(unlisted)} recordings in wav.scp ({a_few(unlisted)}): "
            "give each a row with only its name if it has no events, or take it out of the set"
        )
    first_use = {tag: str(path) for tags in (labels.tags or {}).values() for tag in tags}
    if labels.events is not None:
        first_use = dict(zip(labels.events["event_label"][::-1], labels.places[::-1], strict=True))
    for label in sorted(set(first_use) - set(classes)):
        report(f"{first_use[label]}: {label!r} is not in classes.txt; add it there, or respell it")


def _read_segments(
    path: Path, durations: dict[str, float], classes: Sequence[str], report: Report
) -> pd.DataFrame:
    rows = {}
    for place, (segment, name, start, end, text) in _fields(path, 5):
        try:
            onset, offset, label = parse_seconds(start), parse_seconds(end), class_name(text)
            check_event(onset, offset, label or "unknown")
            if segment in rows:
                raise ValueError(f"the segment {segment!r} is named twice; rename one")
            if onset > durations.get(name, -1):
                raise ValueError(f"wav.scp has no recording {name!r} that reaches {onset:g} s")
            if label and label not in classes:
                raise ValueError(f"{label!r} is not in classes.txt; add it there, or respell it")
            rows[segment] = (segment, name, onset, offset, label)
        except ValueError as error:
            report(f"{place}: {error}")
    types = {name: float if name in ("onset", "offset") else str for name in SEGMENT_COLUMNS}
    return pd.DataFrame(list(rows.values()), columns=SEGMENT_COLUMNS).astype(types)
