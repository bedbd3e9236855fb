"""Tables of events, of clip tags and of durations."""

import csv
import math
import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import pandas as pd

from sed.errors import UserError
from sed.events import COLUMNS, event_table
from sed.formats.numbers import decimal_mark, parse_number, parse_seconds
from sed.formats.tables import column_key, find_column, read_table
from sed.formats.text import Report, refuse

# The usual names of each column, best first.
FILE = (
    *("filename", "file", "audio file", "audio filename", "sound file", "sound files", "wav file"),
    *("fname", "file path", "path", "audio path", "recording", "recording id", "clip", "audio"),
    *("wav", "file id", "clip id", "video id", "begin file"),
)
ONSET = ("onset", "start", "begin", "from", "onset time", "start time", "begin time", "t start")
OFFSET = ("offset", "end", "stop", "to", "offset time", "end time", "stop time", "t end")
DURATION = ("duration", "length", "dur")
LABEL = (
    *("event label", "label", "class", "class name", "event", "species", "annotation", "category"),
    *("sound event", "event type", "call type", "common name", "tag", "sound", "type"),
)
TAGS = ("event labels", "labels", "tags", "classes")
CONFIDENCES = ("confidence", "score", "probability")
HEADINGS = (*FILE, *ONSET, *OFFSET, *DURATION, *LABEL, *TAGS, *CONFIDENCES)
NOT_A_TIME = re.compile("^lat|^lon|^dur|length|freq|hz|fold")
NOTHING = ("", "nan", "na", "n/a", "#n/a", "null", "none", "-")


@dataclass(frozen=True)
class Labels:
    """Strong labels have `events`, weak ones `tags`, and a plain list of files neither."""

    recordings: tuple[str, ...]
    events: pd.DataFrame | None = None
    tags: dict[str, tuple[str, ...]] | None = None
    places: tuple[str, ...] = ()  # Where each event was written, for messages.


def read_labels(
    path: Path, report: Report = refuse, classes: Collection[str] = (), recording: str | None = None
) -> Labels:
    """Read a table as given: nothing is merged or sorted.

    Known `classes` keep their commas in a list of tags. A table about one `recording` needs no
    column of file names.
    """
    table = read_table(path, HEADINGS, report)
    if (column := find_column(table, FILE)) and len(set(table[column]) - {""}) > 1:
        recording = None
    if recording is None:
        names = list(table[require_column(path, table, FILE)])
    else:
        names = [recording] * len(table)
    for row in table.index[[not name for name in names]]:
        report(f"{path}, row {row}: no file name; fill it in on every row")
    table, names = table.loc[[bool(name) for name in names]], [name for name in names if name]
    recordings = tuple(dict.fromkeys(names if recording is None else [recording]))
    # A time under an unknown name must not turn strong labels into weak ones.
    timed = re.compile("onset|offset|start|begin|^end|stop|^time|^from$")
    if any(timed.search(column_key(column)) for column in table.columns):
        events, places = _read_events(path, table, names, report)
        return Labels(recordings, events, places=places)
    if column := find_column(table, (*TAGS, *LABEL)):
        _refuse_unnamed_times(path, table)
        is_list = find_column(table, TAGS) is not None
        return Labels(
            recordings,
            tags=_read_tags(names, list(map(class_name, table[column])), is_list, classes),
        )
    return Labels(recordings)


def read_durations(path: Path) -> dict[str, float]:
    table = read_table(path, (*FILE, *DURATION))
    names, cells = (table[require_column(path, table, wanted)] for wanted in (FILE, DURATION))
    mark = decimal_mark(cells)
    durations: dict[str, float] = {}
    for row, name, cell in zip(table.index, names, cells, strict=True):
        try:
            seconds = parse_seconds(cell, mark)
        except ValueError as error:
            raise UserError(f"{path}, row {row}: {error}") from error
        if name.casefold() in ("total", "sum", "grand total"):
            raise UserError(f"{path}, row {row}: {name!r} is no recording; delete the row")
        if seconds <= 0 or not name:
            raise UserError(f"{path}, row {row}: give a file name and a duration above 0")
        if durations.setdefault(name, seconds) != seconds:
            raise UserError(f"{path}, row {row}: {name} has another duration above; keep one")
    return durations


def join_labels(parts: Sequence[Labels]) -> Labels:
    """The strong labels of several files as one."""
    tables = [part.events for part in parts if part.events is not None and len(part.events)]
    return Labels(
        tuple(dict.fromkeys(name for part in parts for name in part.recordings)),
        pd.concat(tables, ignore_index=True)[COLUMNS] if tables else event_table(),
        places=tuple(place for part in parts for place in part.places),
    )


def require_column(path: Path, table: pd.DataFrame, names: Sequence[str]) -> str:
    if column := find_column(table, names):
        return column
    found = ", ".join(repr(column[:40]) for column in table.columns[:12])
    unit = ", in seconds or h:mm:ss" if names[0] in ("onset", "offset", "duration") else ""
    raise UserError(
        f"{path} has no column {names[0].replace(' ', '_')!r}{unit}: "
        f"name one so in the header, which now has {found}"
    )


def class_name(text: str) -> str:
    """One spelling for names that look the same: composed accents and ordinary spaces."""
    return unicodedata.normalize("NFC", text).replace("\xa0", " ").strip()


def check_event(onset: float, offset: float, label: str) -> None:
    """Raise a ValueError that says why this cannot be an event."""
    if not math.isfinite(onset + offset):
        raise ValueError("a time is not a number; give both in seconds")
    if onset < 0:
        raise ValueError(f"the onset {onset:g} is negative; count from the recording's start")
    if offset < onset:
        raise ValueError(f"the offset {offset:g} is before the onset {onset:g}; swap or mend them")
    if not label:
        raise ValueError("the event has no label; name its class, or delete it")
    if "\n" in label or "\t" in label:
        raise ValueError(f"the label {label[:40]!r} holds a tab or a line break; remove that")


def join_tags(tags: Iterable[str]) -> str:
    """A cell of `event_labels`, in which a name that holds a separator is quoted."""
    quoted = (
        '"' + tag.replace('"', '""') + '"' if re.search('[,;"]', tag) else tag for tag in tags
    )
    return ",".join(quoted)


def _read_events(
    path: Path, table: pd.DataFrame, names: Sequence[str], report: Report
) -> tuple[pd.DataFrame, tuple[str, ...]]:
    onsets = table[require_column(path, table, ONSET)]
    by_length = not find_column(table, OFFSET) and find_column(table, DURATION)
    ends = table[by_length or require_column(path, table, OFFSET)]
    labels = map(class_name, table[require_column(path, table, (*LABEL, *TAGS))])
    scored = find_column(table, CONFIDENCES)
    if scored and len(table) and not any(table[scored]):
        scored = None  # A column that nobody filled in.
    scores = table[scored] if scored else [""] * len(table)
    mark = decimal_mark([*onsets, *ends])
    rows, places = [], []
    for row, name, *cells, score in zip(
        table.index, names, onsets, ends, labels, scores, strict=True
    ):
        start, end, label = cells
        if start.lower() in NOTHING and all(cell.lower() in NOTHING for cell in cells):
            continue  # A recording without events.
        try:
            if not start and not end:
                raise ValueError(
                    f"{label!r} has no times; add them, or put tags in their own table"
                )
            onset, offset = parse_seconds(start, mark), parse_seconds(end, mark)
            offset = round(onset + offset, 9) if by_length else offset
            check_event(onset, offset, label)
            rows.append((name, onset, offset, label, *([parse_number(score)] if scored else [])))
            places.append(f"{path}, row {row}")
        except ValueError as error:
            report(f"{path}, row {row}: {error}")
    return event_table(rows, confidence=bool(scored)), tuple(places)


def _refuse_unnamed_times(path: Path, table: pd.DataFrame) -> None:
    """Neighbouring columns of fractions or clock times, the second never below the first."""
    for first, second in pairwise(table.columns):
        pairs = [pair for pair in zip(table[first], table[second], strict=True) if all(pair)]
        cells = [cell for pair in pairs for cell in pair]
        named = any(NOT_A_TIME.search(column_key(name)) for name in (first, second))
        if named or all(map(str.isdecimal, cells)):
            continue
        mark = decimal_mark(cells)
        with suppress(ValueError):
            if all(0 <= parse_seconds(a, mark) <= parse_seconds(b, mark) for a, b in pairs):
                raise UserError(
                    f"{path}: {first!r} and {second!r} look like times: name them onset and "
                    "offset, or delete them if the table holds clip tags"
                )


def _read_tags(
    names: Sequence[str], cells: Sequence[str], is_list: bool, classes: Collection[str]
) -> dict[str, tuple[str, ...]]:
    tags: dict[str, dict[str, None]] = {}
    known, whole_cells = set(classes), set(cells)
    for name, cell in zip(names, cells, strict=True):
        parts = _split_tags(cell, known)
        # Under `label`, "Dog, barking" is one class unless Dog and barking both stand alone.
        # Names seldom hold a semicolon, so there one such part is enough.
        alone = [part in whole_cells or part in known for part in parts]
        if not (is_list or all(alone) or (";" in cell and any(alone))):
            parts = [cell]
        tags.setdefault(name, {}).update(dict.fromkeys(parts))
    return {name: tuple(found) for name, found in tags.items()}


def _split_tags(cell: str, classes: set[str]) -> list[str]:
    if cell in classes:
        return [cell]
    separator = ";" if ";" in cell and '"' not in cell else ","
    cells = next(
        csv.reader([separator.join(cell.splitlines())], delimiter=separator, skipinitialspace=True)
    )
    parts, tags = [part.strip() for part in cells if part.strip()], []
    while parts:
        runs = (
            (count, glue.join(parts[:count])) for count in range(5, 1, -1) for glue in (", ", ",")
        )
        count, tag = next((run for run in runs if run[1] in classes), (1, parts[0]))
        tags.append(tag)
        del parts[:count]
    return tags
