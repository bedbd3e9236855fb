"""Detections as other programs read them."""

import json
import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import partial
from pathlib import Path
from typing import NamedTuple, Protocol

from sed.formats.audio import printable
from sed.formats.text import guarded, table_text

CLOCK_TIME = "clock_time"
LIVE = "-"  # The name of live audio.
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
    channel: int | None = None
    start: datetime | None = None

    def at(self, seconds: float) -> str | None:
        """The clock time in ISO 8601. A change to summer time since the start is followed."""
        if not (start := self.start):
            return None
        time = (start.astimezone(UTC) if start.tzinfo else start) + timedelta(0, round(seconds, 3))
        time = time.astimezone(start.tzinfo) if start.tzinfo else time
        return time.isoformat(timespec="milliseconds")


def as_table(recordings: Sequence[Detected], clock: bool = False, separator: str = "\t") -> str:
    rows = [
        (guarded(one.name), onset, offset, guarded(label), confidence)
        + ((one.at(onset),) if clock else ())
        for one in recordings
        for onset, offset, label, confidence in one.events
    ]
    return table_text([("filename", *Detection._fields, *[CLOCK_TIME] * clock), *rows], separator)


def as_raven(recordings: Sequence[Detected], clock: bool = False) -> str:
    """Raven plays a table's files end to end, so times run on from one to the next.

    It learns of a file from its rows, so one without events takes no time.
    """
    rows: list[Sequence[object]] = [(*RAVEN_COLUMNS, *["Clock Time"] * clock)]
    before = 0.0
    for one in (one for one in recordings if one.events):
        for onset, offset, label, confidence in one.events:
            times = round(before + onset, 6), round(before + offset, 6)
            place = 0, one.highest_hertz, printable(one.path.absolute()), onset
            view = "Spectrogram 1", one.channel or 1
            said = guarded(label), confidence, *([one.at(onset)] if clock else [])
            rows.append((len(rows), *view, *times, *place, *said))
        before += one.duration
    return table_text(rows)


def as_audacity(recordings: Sequence[Detected], clock: bool = False) -> str:
    """A track has no place for clock times."""
    events = [event for one in recordings for event in one.events]
    return "".join(f"{e.onset:.6f}\t{e.offset:.6f}\t{guarded(e.event_label)}\n" for e in events)


def as_json(recordings: Sequence[Detected], clock: bool = False) -> str:
    content = [
        {
            "filename": one.name,
            "duration": one.duration,
            "start": one.at(0),
            "events": _objects(one, clock),
        }
        for one in recordings
    ]
    return json.dumps(content, indent=2, ensure_ascii=False) + "\n"


def _objects(one: Detected, clock: bool) -> list[dict[str, object]]:
    return [e._asdict() | ({CLOCK_TIME: one.at(e.onset)} if clock else {}) for e in one.events]


class Writer(Protocol):
    def __call__(self, recordings: Sequence[Detected], clock: bool = False) -> str:
        """With `clock`, each event has the clock time of its onset too."""


class Format(NamedTuple):
    text: Writer
    suffix: str


FORMATS = {
    "tsv": Format(as_table, ".tsv"),
    "csv": Format(partial(as_table, separator=","), ".csv"),
    "raven": Format(as_raven, ".selections.txt"),
    "audacity": Format(as_audacity, ".txt"),
    "json": Format(as_json, ".json"),
}


class LiveText:
    """Live audio's text in parts, with a line for each event. Together they are a valid file."""

    def __init__(self, form: str, clock: bool) -> None:
        self.form, self.clock, self.separator = form, clock, " "
        opening = f'[{{"filename": "{LIVE}", "events": [\n'
        self.opening = opening if form == "json" else FORMATS[form].text([], clock)

    def line(self, event: Detection, start: datetime) -> str:
        """An onset has no offset, and its withdrawal no confidence. Their NaN is left empty."""
        empty: dict = {k: None for k in ("offset", "confidence") if math.isnan(getattr(event, k))}
        one = Detected(LIVE, Path(), 0, 0, [event._replace(**empty)], start=start)
        if self.form != "json":
            return FORMATS[self.form].text([one], self.clock).removeprefix(self.opening)
        separator, self.separator = self.separator, ","
        return f"{separator}{json.dumps(_objects(one, self.clock)[0], ensure_ascii=False)}\n"

    def closing(self, duration: float) -> str:
        return f'], "duration": {duration}}}]\n' if self.form == "json" else ""
