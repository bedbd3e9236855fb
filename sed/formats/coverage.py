"""The recordings behind a file of detections, with those that have no event and so no row."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from sed.formats.recorders import Start

MOST_CLASSES = 50  # Of a ready-made model's hundreds, only those that occur are of interest.


class Covered(NamedTuple):
    """`name` is the end of `path`, where that is known."""

    name: str
    path: Path
    duration: float
    start: Start


def as_note(recordings: Iterable[Covered], classes: Sequence[str]) -> dict[str, Any]:
    rows = [
        (name, str(path), duration, start.time and start.time.isoformat(), start.source)
        for name, path, duration, start in recordings
    ]
    return {"recordings": rows, "classes": classes if len(classes) <= MOST_CLASSES else []}


def from_note(note: dict[str, Any]) -> tuple[list[Covered], list[str]]:
    recordings = [
        Covered(name, Path(path), duration, Start(time and datetime.fromisoformat(time), source))
        for name, path, duration, time, source in note["recordings"]
    ]
    return recordings, note["classes"]
