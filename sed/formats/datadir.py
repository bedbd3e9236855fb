"""A data folder: one set's audio and labels, as plain text. docs/data.md describes the files."""

import json
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal
from urllib.parse import unquote_to_bytes

import pandas as pd

from sed.annotations import Annotations
from sed.errors import UserError
from sed.events import COLUMNS, CONFIDENCE
from sed.files import atomic_folder, check_version, read_json, write_text
from sed.formats.audio import AudioSource, probe_audio
from sed.formats.labels import ReadOptions, class_name, read_labels
from sed.formats.labels.reading import check_annotations, check_event
from sed.formats.labels.tables import ANNOTATED, join_tags
from sed.formats.numbers import parse_seconds
from sed.formats.text import Report, a_few, numbered_lines, read_text, refuse, table_text

# Adds a channel, URIs in wav.scp, soft labels and annotated.tsv. A folder with none stays 1.
FORMAT_VERSION = 2
CODE_PAGE = "cp1252"  # Of a file that is not Unicode.
FOLDS = "folds.txt"  # In a folder of sets that has folds: their subfolders, a line each.
URI = "file://"
UNWRITABLE = re.compile(r"[\t\n\r\ud800-\udfff]")
SEGMENT_COLUMNS = ["segment", *COLUMNS]
IN_HDF5 = re.compile(r"(.+?\.(?:h5|hdf5|hdf)):(.+)", re.IGNORECASE)


@dataclass(frozen=True)
class DataFolder:
    """Recordings are keyed by id, the `filename` of the label tables.

    With `events` or `tags`, every recording in `audio` is labelled, if only as having no events.
    The labels of `missing` recordings, whose audio is gone, are left out. An event with a
    `confidence` is a soft label. `annotated` has the ranges that were listened to, in `COLUMNS`,
    where an empty label means every class. Nothing is known outside them; without it, all is.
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
    annotated: pd.DataFrame | None = None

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
    audio = _read_wav_scp(path / "wav.scp", info, report)
    durations = _read_utt2dur(path / "utt2dur", audio, report)
    classes = tuple(map(class_name, _read_names(path / "classes.txt")))
    missing = _read_names(path / "missing.txt")
    events = tags = segments = annotated = None
    tables = [table for table in (path / "events.tsv", path / "tags.tsv") if table.exists()]
    if len(tables) == 2:
        report(f"{path} has both events.tsv and tags.tsv: put each kind in a set of its own")
    if tables:
        labels = _read_labels(tables[0], audio, missing, classes, report)
        check_annotations(labels, durations, report)
        events, tags, annotated = labels.events, labels.tags, labels.annotated(durations, classes)
    elif (path / ANNOTATED).exists():
        report(f"{path} has {ANNOTATED} but no labels: add events.tsv or tags.tsv, or delete it")
    if (path / "segments").exists():
        segments = _read_segments(path / "segments", durations, classes, report)
    unscored = tuple(info.get("unscored_classes", ()))
    return DataFolder(
        path, audio, durations, classes, events, tags, segments, missing, unscored, annotated
    )


def write_data_folder(folder: DataFolder) -> None:
    """Write `folder.path` whole, replacing whatever is there."""
    with atomic_folder(folder.path) as partial:
        for name, text in data_files(folder).items():
            write_text(partial / name, text)


def data_files(folder: DataFolder) -> dict[str, str]:
    """The text of each file in a data folder."""
    for name in (*folder.audio, *folder.classes):
        if not name or name != name.strip() or UNWRITABLE.search(name):
            raise UserError(
                f"{name!r} cannot name a recording or a class: rename it in UTF-8, "
                "without tabs, line breaks or spaces at its ends"
            )
    kinds = {(source.hdf5_rate, source.channel) for source in folder.audio.values()}
    rates, channels = {rate for rate, _ in kinds} - {None}, {channel for _, channel in kinds}
    if len(rates) > 1 or len(channels) > 1:
        several = "its HDF5 audio has several rates" if len(rates) > 1 else "its channels differ"
        raise UserError(f"{folder.path}: {several}; make a set for each")
    channel = next(iter(channels), None)
    paths = {name: _written(source) for name, source in folder.audio.items()}
    is_plain = channel is None and not any(where.startswith(URI) for where in paths.values())
    is_soft = folder.events is not None and CONFIDENCE in folder.events
    info = {
        "format_version": 1
        if is_plain and not is_soft and folder.annotated is None
        else FORMAT_VERSION,
        "hdf5_rate": next(iter(rates), None),
        "unscored_classes": folder.unscored_classes,
    } | ({} if channel is None else {"channel": channel})
    files = {
        "info.json": json.dumps(info, indent=2, ensure_ascii=False) + "\n",
        "wav.scp": _lines(paths.items()),
        "utt2dur": _lines((name, folder.durations[name]) for name in folder.audio),
        "classes.txt": _lines(zip(folder.classes)),
    }
    if folder.events is not None:
        eventful = set(folder.events["filename"])
        columns = [*COLUMNS, CONFIDENCE] if is_soft else COLUMNS
        blank = [""] * (len(columns) - 1)
        quiet = [(name, *blank) for name in folder.audio if name not in eventful]
        rows = folder.events[columns].itertuples(index=False)
        files["events.tsv"] = table_text([columns, *rows, *quiet])
    elif folder.tags is not None:
        tagged = [(name, join_tags(folder.tags.get(name, ()))) for name in folder.audio]
        files["tags.tsv"] = table_text([("filename", "event_labels"), *tagged])
    if folder.annotated is not None:
        files[ANNOTATED] = table_text([COLUMNS, *folder.annotated[COLUMNS].itertuples(index=False)])
    if folder.segments is not None:
        files["segments"] = _lines(folder.segments[SEGMENT_COLUMNS].itertuples(index=False))
    if folder.missing:
        files["missing.txt"] = _lines(zip(folder.missing))
    return files


def _written(source: AudioSource) -> str:
    """A path that a line of UTF-8 cannot hold is written as a URI."""
    path = source.path.absolute()
    where = path.as_uri() if UNWRITABLE.search(str(path)) else str(path)
    return where if source.key is None else f"{where}:{source.key}"


def _located(folder: Path, where: str) -> Path:
    if where.startswith(URI):
        where = os.fsdecode(unquote_to_bytes(where.removeprefix(URI)))
    return folder.absolute() / where


def _text_lines(path: Path) -> list[tuple[int, str]]:
    return numbered_lines(read_text(path, CODE_PAGE))


def _lines(rows: Iterable[Sequence[object]]) -> str:
    return "".join("\t".join(map(str, row)) + "\n" for row in rows)


def _fields(path: Path, count: int) -> Iterator[tuple[str, list[str]]]:
    """Each line's place and `count` fields: split at tabs, or without any at spaces as in Kaldi."""
    for number, line in _text_lines(path):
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
    if not isinstance(info.get("channel") or 1, int):
        raise UserError(f"{path}: the channel must be a whole number, counted from 1")
    return info


def _read_names(path: Path) -> tuple[str, ...]:
    lines = _text_lines(path) if path.exists() else []
    return tuple(dict.fromkeys(line.strip() for _, line in lines))


def _read_wav_scp(path: Path, info: dict[str, Any], report: Report) -> dict[str, AudioSource]:
    audio: dict[str, AudioSource] = {}
    rate, channel = info.get("hdf5_rate"), info.get("channel")
    for place, (name, where) in _fields(path, 2):
        if not where or where.endswith("|"):
            report(f"{place}: expected an id and then a path; shell pipes are not run")
        elif name in audio:
            report(f"{place}: the id {name!r} is used twice; an id with spaces ends with a tab")
        elif found := IN_HDF5.fullmatch(where):
            audio[name] = AudioSource(_located(path.parent, found[1]), found[2], rate, channel)
        else:
            audio[name] = AudioSource(_located(path.parent, where), channel=channel)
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


def _read_labels(
    path: Path,
    audio: dict[str, AudioSource],
    missing: Sequence[str],
    classes: Sequence[str],
    report: Report,
) -> Annotations:
    """The table at `path`, with any ranges beside it."""

    def read(table: Path) -> Annotations:
        labels = read_labels(table, report, classes, options=ReadOptions({}, CODE_PAGE, soft=True))
        if strangers := sorted(labels.rows.keys() - {*audio, *missing}):
            report(
                f"{table} names {len(strangers)} recordings that wav.scp lacks "
                f"({a_few(strangers)}): add them there, or delete their rows"
            )
        spelt = {one.casefold(): one for one in classes} | {one: one for one in classes}
        listed = {
            one: spelt.get(one, spelt.get(one.casefold())) for one in sorted(labels.classes())
        }
        for label in (label for label, one in listed.items() if not one):
            rows = labels.table[(labels.table[["event_label", "new_label"]] == label).any(axis=1)]
            place = rows["place"].iloc[0] or table
            report(f"{place}: {label!r} is not in classes.txt; add it there, or respell it")
        return labels.relabelled({label: one for label, one in listed.items() if one})

    labels = read(path)
    if labels.kind != ("strong" if path.name == "events.tsv" else "weak"):
        columns = " ".join(COLUMNS) if path.name == "events.tsv" else "filename event_labels"
        report(f"{path} needs the columns {columns}")
    if (ranges := path.with_name(ANNOTATED)).exists():
        labels = Annotations.join([labels, read(ranges)]).limited(audio)
    elif unlisted := sorted(audio.keys() - labels.rows.keys()):
        report(
            f"{path} says nothing of {len(unlisted)} recordings in wav.scp ({a_few(unlisted)}): "
            "give each a row with only its name if it has no events, or take it out of the set"
        )
    if labels.recordings == tuple(audio):
        return labels
    return replace(labels, rows={name: labels.rows.get(name, ()) for name in audio})


def _read_segments(
    path: Path, durations: dict[str, float], classes: Sequence[str], report: Report
) -> pd.DataFrame:
    rows = {}
    for place, (segment, name, start, end, text) in _fields(path, 5):
        try:
            onset, offset, label = parse_seconds(start), parse_seconds(end), class_name(text)
            check_event(onset, offset, label or "unknown", durations.get(name, math.inf))
            if segment in rows:
                raise ValueError(f"the segment {segment!r} is named twice; rename one")
            if name not in durations:
                raise ValueError(f"wav.scp has no recording {name!r}")
            if label and label not in classes:
                raise ValueError(f"{label!r} is not in classes.txt; add it there, or respell it")
            rows[segment] = (segment, name, onset, offset, label)
        except ValueError as error:
            report(f"{place}: {error}")
    types = {name: float if name in ("onset", "offset") else str for name in SEGMENT_COLUMNS}
    return pd.DataFrame(list(rows.values()), columns=SEGMENT_COLUMNS).astype(types)
