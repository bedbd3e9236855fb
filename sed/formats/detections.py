"""Detections as other programs read them."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from sed.events import COLUMNS, CONFIDENCE
from sed.formats.tables import table_text

FORMULA = re.compile(r"=|[-+@].*[(|]")
RAVEN_COLUMNS = (
    "Selection",
    "View",
    "Channel",
    "Begin Time (s)",
    "End Time (s)",
    "Low Freq (Hz)",
    "High Freq (Hz)",
    "Begin Path",
    "File Offset (s)",
    "Annotation",
    "Confidence",
)


class Detection(NamedTuple):
    onset: float
    offset: float
    event_label: str
    confidence: float


@dataclass(frozen=True)
class Detected:
    """One recording's result."""

    name: str
    path: Path
    duration: float
    highest_hertz: float
    events: list[Detection]


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that looks like a formula."""
    return f"'{cell}" if FORMULA.match(cell) else cell


def as_table(recordings: Sequence[Detected], separator: str = "\t") -> str:
    rows = [
        (_as_text(one.name), onset, offset, _as_text(label), confidence)
        for one in recordings
        for onset, offset, label, confidence in one.events
    ]
    return table_text([(*COLUMNS, CONFIDENCE), *rows], separator)


def as_raven(recordings: Sequence[Detected]) -> str:
    """Raven plays a table's files end to end, so times run on from one to the next.

    It learns of a file from its rows, so one without events takes no time.
    """
    rows: list[Sequence[object]] = [RAVEN_COLUMNS]
    before = 0.0
    for one in (one for one in recordings if one.events):
        for onset, offset, label, confidence in one.events:
            times = round(before + onset, 6), round(before + offset, 6)
            place = 0, one.highest_hertz, one.path.absolute(), onset
            rows.append(
                (len(rows), "Spectrogram 1", 1, *times, *place, _as_text(label), confidence)
            )
        before += one.duration
    return table_text(rows)


def as_audacity(recordings: Sequence[Detected]) -> str:
    events = [event for one in recordings for event in one.events]
    return "".join(f"{e.onset:.6f}\t{e.offset:.6f}\t{_as_text(e.event_label)}\n" for e in events)


def as_json(recordings: Sequence[Detected]) -> str:
    content = [
        {
            "filename": one.name,
            "duration": one.duration,
            "events": [e._asdict() for e in one.events],
        }
        for one in recordings
    ]
    return json.dumps(content, indent=2, ensure_ascii=False) + "\n"


class Format(NamedTuple):
    text: Callable[[Sequence[Detected]], str]
    suffix: str


FORMATS = {
    "tsv": Format(as_table, ".tsv"),
    "csv": Format(partial(as_table, separator=","), ".csv"),
    "raven": Format(as_raven, ".selections.txt"),
    "audacity": Format(as_audacity, ".txt"),
    "json": Format(as_json, ".json"),
}
