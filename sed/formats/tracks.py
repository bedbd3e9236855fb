"""Label files of annotation programs: Audacity, Raven, JAMS and RTTM."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PureWindowsPath

from sed.errors import UserError
from sed.events import event_table
from sed.formats.files import read_json
from sed.formats.labels import LABEL, Labels, check_event, class_name, require_column
from sed.formats.numbers import decimal_mark, parse_seconds
from sed.formats.tables import find_column, read_table
from sed.formats.text import Report, check_readable, read_lines, refuse

UNNAMED = "event"  # The class of a region that was marked and given no text.
RAVEN_TIMES = ("Begin Time (s)", "End Time (s)")
# Raven's own measurements have a unit in brackets, or one of these names.
RAVEN_OWN = re.compile(r"selection|view|channel|(begin|end) .*|.*\(.*\)|notes?|comments?", re.I)
JAMS_NAMESPACES = re.compile(r"scaper|sound_event|tag_.*|segment_open")


class _Events:
    """Collects a file's events, reporting those that cannot be."""

    def __init__(self, report: Report) -> None:
        self.report = report
        self.rows: list[tuple[str, float, float, str]] = []
        self.places: list[str] = []

    def add(self, place: str, recording: str, onset: float, offset: float, label: str) -> None:
        label = class_name(label) or UNNAMED
        check_event(onset, offset, label)
        self.rows.append((recording, onset, round(offset, 9), label))
        self.places.append(place)

    @contextmanager
    def at(self, place: str) -> Iterator[Callable[[str, float, float, str], None]]:
        """Yield the function that adds an event; a ValueError becomes a fault at `place`."""
        try:
            yield partial(self.add, place)
        except ValueError as error:
            self.report(f"{place}: {error}")

    def labels(self, recordings: Iterable[str] = ()) -> Labels:
        names = tuple(dict.fromkeys([*recordings, *(row[0] for row in self.rows)]))
        return Labels(names, event_table(self.rows), places=tuple(self.places))


def read_audacity(path: Path, recording: str, report: Report = refuse) -> Labels:
    """Lines of onset, offset and text. An empty track means that there are no events."""
    # A line that starts with a backslash holds the frequencies of the label above it.
    lines = [(row, line) for row, line in read_lines(path) if line[0] not in "\\#"]
    rows = [(row, cells) for row, line in lines if any(cells := _track_cells(line))]
    mark = decimal_mark(cell for _, cells in rows for cell in cells[:2])
    events = _Events(report)
    for row, (start, end, text) in rows:
        with events.at(f"{path}, row {row}") as add:
            add(recording, parse_seconds(start, mark), parse_seconds(end, mark), text)
    return events.labels([recording])


def read_raven(path: Path, recording: str | None = None, report: Report = refuse) -> Labels:
    """A selection table. Without a `recording`, the table names its sound files."""
    table = read_table(path, ["Selection", "View", *RAVEN_TIMES], report)
    begin, end = (require_column(path, table, [name]) for name in RAVEN_TIMES)
    added = [column for column in table.columns if not RAVEN_OWN.fullmatch(column)]
    named = [
        name
        for name in ("annotation", *LABEL)
        if (found := find_column(table, [name])) and any(table[found])
    ]
    label = find_column(table, named) or next((name for name in added if any(table[name])), None)
    if not named and sum(any(table[name]) for name in added) > 1:
        raise UserError(f"{path}: which of {', '.join(added)} is the class? Rename it Annotation")
    file = find_column(table, ["Begin Path", "Begin File"])
    within_file = find_column(table, ["File Offset (s)"])
    several = file is not None and table[file].nunique() > 1
    if (recording is None and file is None) or (several and within_file is None):
        raise UserError(f"{path}: add the measurements Begin File and File Offset (s) in Raven")
    if selection := find_column(table, ["Selection"]):
        # A selection has a row for each view that shows it.
        table = table.drop_duplicates([selection, begin, end, *filter(None, [file, label])])
    mark = decimal_mark([*table[begin], *table[end]])
    events = _Events(report)
    for row, cells in zip(table.index, table.to_dict("records"), strict=True):
        with events.at(f"{path}, row {row}") as add:
            onset, offset = parse_seconds(cells[begin], mark), parse_seconds(cells[end], mark)
            if within_file:  # Begin Time runs on through a sequence of files.
                start = parse_seconds(cells[within_file], mark)
                onset, offset = start, start + offset - onset
            name = (
                recording if recording and not several else PureWindowsPath(cells[file]).as_posix()
            )
            add(name, onset, offset, cells[label] if label else "")
    return events.labels([recording] if recording and not several else [])


def read_jams(path: Path, recording: str, report: Report = refuse) -> Labels:
    """Scaper's events without its background, or open tags and segments that have times."""
    check_readable(path)
    events = _Events(report)
    try:
        annotations = read_json(path)["annotations"]
        usable = [one for one in annotations if JAMS_NAMESPACES.fullmatch(one["namespace"])]
        if len(usable) != 1:
            raise UserError(
                f"{path} has {len(usable)} annotations of the namespaces scaper, tag_* and "
                "segment_open: it needs exactly one"
            )
        for number, seen in enumerate(usable[0]["data"], start=1):
            value = seen["value"] if isinstance(seen["value"], dict) else {"label": seen["value"]}
            if value.get("role") != "background":
                with events.at(f"{path}, observation {number}") as add:
                    onset, length = (parse_seconds(str(seen[key])) for key in ("time", "duration"))
                    add(recording, onset, onset + length, str(value["label"] or ""))
    except (KeyError, TypeError) as error:
        raise UserError(f"{path} is not laid out as JAMS ({error!r}): export it again") from error
    return events.labels([recording])


def read_rttm(path: Path, recording: str | None = None, report: Report = refuse) -> Labels:
    """SPEAKER lines, whose speaker is the class. Several recordings go by their own names."""
    rows = [(row, line.split()) for row, line in read_lines(path) if not line.startswith(";")]
    rows = [(row, fields) for row, fields in rows if fields[0].upper() != "SPKR-INFO"]
    alone = recording if len({fields[1] for _, fields in rows if len(fields) > 1}) < 2 else None
    events = _Events(report)
    for row, fields in rows:
        with events.at(f"{path}, row {row}") as add:
            if len(fields) < 8 or fields[0].upper() != "SPEAKER":
                raise ValueError("expected SPEAKER file channel onset duration <NA> <NA> class")
            onset, length = parse_seconds(fields[3]), parse_seconds(fields[4])
            add(alone or fields[1], onset, onset + length, fields[7].replace("<NA>", ""))
    return events.labels([alone] if alone else [])


def _track_cells(line: str) -> list[str]:
    """Audacity writes tabs; people who type a track use what comes to hand."""
    for separator in "\t", ";":
        if separator in line and not re.match(r"\s*[\d.,:]+ +[\d.,:]+ ", line):
            cells = line.strip(" ").split(separator)
            break
    else:
        spaced = re.match(r"\s*[\d.,:]*\d +\d", line)
        cells = line.split(None if spaced else ",", 2)
    return [_unquoted(cell.strip()) for cell in [*cells, "", ""][:3]]


def _unquoted(cell: str) -> str:
    """A spreadsheet that saves a track quotes the text that holds a comma."""
    return cell[1:-1].replace('""', '"') if re.fullmatch(r'".*"', cell) else cell
