"""JSON documents: JAMS, and what `detect` writes. Its live rows are the same in a table."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

from sed.annotations import RANGE, Annotations
from sed.errors import UserError
from sed.formats.detections import LIVE, Detection
from sed.formats.labels.reading import UNNAMED, Reading
from sed.formats.numbers import parse_number, parse_seconds
from sed.formats.tables import Cells, find_column

JAMS_NAMESPACES = re.compile(r"scaper|sound_event|tag_.*|segment_open")


def read_jams(reading: Reading, document: Any) -> Annotations:
    """Scaper's events without its background, or open tags and segments that have times."""
    recording, reading.soft = reading.own_recording(), True
    with reading.laid_out_as("JAMS"):
        annotations = document["annotations"]
        usable = [one for one in annotations if JAMS_NAMESPACES.fullmatch(one["namespace"])]
        if len(usable) != 1:
            raise UserError(
                f"{reading.path} has {len(usable)} annotations of the namespaces scaper, tag_* and "
                "segment_open: it needs exactly one"
            )
        annotation = usable[0]
        if others := sorted({one["namespace"] for one in annotations if one is not annotation}):
            reading.notes.append(f"unused annotations: {', '.join(others)}")
        for number, seen in enumerate(annotation["data"], start=1):
            value = seen["value"] if isinstance(seen["value"], dict) else {"label": seen["value"]}
            if value.get("role") == "background":
                continue
            with reading.at(f"observation {number}") as place:
                onset, length = seconds(seen["time"]), seconds(seen["duration"])
                label = UNNAMED if value["label"] in (None, "") else str(value["label"])
                reading.add(place, recording, onset, onset + length, label, _confidence(seen))
        start = seconds(annotation.get("time") or 0)
        stop = start + seconds(annotation["duration"]) if annotation.get("duration") else math.inf
        whole = (document.get("file_metadata") or {}).get("duration")
        stop = math.inf if whole and stop >= seconds(whole) else stop
        if start > 0 or stop < math.inf:
            reading.add_row(RANGE, str(reading.path), recording, start, stop)
    return reading.labels()


def read_detected(reading: Reading, document: Any) -> Annotations:
    with reading.laid_out_as("`detect --format json`"):
        for recording in document:
            name = str(recording["filename"])
            reading.mention(name)
            rows = ((name, *map(event.get, Detection._fields)) for event in recording["events"])
            alarms = _alarm_rows(reading, rows)
            for index, event in enumerate(recording["events"]):
                if index in alarms:
                    continue
                with reading.at(f"{name}, event {index + 1}") as place:
                    onset, offset = seconds(event["onset"]), seconds(event["offset"])
                    label = str(event["event_label"] or "")
                    reading.add(place, name, onset, offset, label, _confidence(event))
    return reading.labels()


def without_alarms(reading: Reading, cells: Cells) -> Cells:
    """A table's rows, less those that `detect --onsets true` adds to the events."""
    names = (find_column(cells.columns, [name]) for name in ("filename", *Detection._fields))
    columns = [cells.columns[name] if name else () for name in names]
    _, _, offsets, _, _ = columns
    if not all(columns) or all(offsets):
        return cells
    alarms = _alarm_rows(reading, zip(*columns, strict=True))
    kept = [index for index in range(len(cells.rows)) if index not in alarms]
    return Cells(
        [cells.rows[index] for index in kept],
        {name: [own[index] for index in kept] for name, own in cells.columns.items()},
    )


def _alarm_rows(reading: Reading, rows: Iterable[Sequence[Any]]) -> set[int]:
    """The onsets that a later row closes, and the closing rows that withdraw one."""
    alarms, begun = set(), {}
    for index, (name, onset, offset, label, confidence) in enumerate(rows):
        if offset in (None, ""):
            begun[name, onset, label] = index
        elif begun and (first := begun.pop((name, onset, label), None)) is not None:
            alarms |= {first, index} if confidence in (None, "") else {first}
    if going := {index for (name, _, _), index in begun.items() if name == LIVE}:
        reading.notes.append(f"{len(going)} live events have not ended yet, and are left out")
    return alarms | going


def seconds(value: Any) -> float:
    """A JSON number, or one that was saved as text."""
    return parse_seconds(str(value))


def _confidence(event: Any) -> float | None:
    value = event.get("confidence")
    return None if value in (None, "") else parse_number(str(value))
