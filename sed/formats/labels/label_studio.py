"""Label Studio's exports: JSON, JSON-MIN and CSV."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple
from urllib.parse import unquote

from sed.annotations import Annotations
from sed.errors import UserError
from sed.formats.labels.documents import seconds
from sed.formats.labels.names import has_audio_suffix
from sed.formats.labels.reading import UNNAMED, Reading
from sed.formats.labels.sheet import Sheet

# The server's own prefix: for local storage, for an upload, or a host.
SERVED = re.compile(r".*/data/local-files/?\?d=|.*/upload/\d+/(?:[0-9a-f]{8}-)?|\w+://[^/]*")
BARE = {"start", "end", "channel"}  # A region that was given no label.
REGIONS = re.compile(r'\[\s*\{.*"start"\s*:', re.DOTALL)


class Annotation(NamedTuple):
    """One person's work on one task."""

    where: str
    recording: str
    regions: list[Any]
    choices: list[str]


def is_task(task: Mapping[str, Any]) -> bool:
    return (
        {"data", "annotations"} <= task.keys()
        or "annotation_id" in task
        or any(map(_are_regions, task.values()))
    )


def is_label_studio(sheet: Sheet) -> bool:
    return any(REGIONS.match(next(filter(None, one), "")) for one in sheet.columns.values())


def read_label_studio_table(sheet: Sheet) -> Annotations:
    tasks = {}
    for index, row in enumerate(sheet.rows):
        with sheet.reading.at(f"row {row}"):
            cells = {column: cells[index] for column, cells in sheet.columns.items()}
            tasks[f"row {row}"] = {
                column: json.loads(cell) if REGIONS.match(cell) else cell
                for column, cell in cells.items()
            }
    return _read_tasks(sheet.reading, tasks)


def read_label_studio(reading: Reading, tasks: Iterable[Any]) -> Annotations:
    return _read_tasks(reading, {f"task {n}": task for n, task in enumerate(tasks, start=1)})


def _read_tasks(reading: Reading, tasks: Mapping[str, Any]) -> Annotations:
    """Regions are events. In a project that has none, choices are clip tags."""
    with reading.laid_out_as("a Label Studio export"):
        by_recording = defaultdict(list)
        for where, task in tasks.items():
            for annotation in _annotations(reading, where, task):
                by_recording[annotation.recording].append(annotation)
        chosen = [_agreed(reading, annotations) for annotations in by_recording.values()]
        has_choices = any(one.choices for one in chosen)
        tagged = has_choices and not any(one.regions for one in chosen)
        if has_choices and not tagged:
            reading.notes.append("its choices are unused, since it has regions")
        if not tagged and not any(one.regions for one in chosen):
            raise UserError(f"{reading.path} has no labelled regions: export it as full JSON")
        for where, recording, regions, choices in chosen:
            with reading.at(where) as place:
                reading.mention(recording)
                for choice in choices if tagged else ():
                    reading.add(place, recording, 0, math.inf, choice)
                for onset, offset, label in _events(regions):
                    reading.add(place, recording, onset, offset, label)
    return reading.labels("weak" if tagged else "strong")


def _annotations(reading: Reading, where: str, task: Any) -> list[Annotation]:
    """None for a task that nobody has done: its recording is not known to be silent."""
    recording = _recording(reading, where, task.get("data", task))
    if "data" not in task:
        regions = [one for value in task.values() if _are_regions(value) for one in value]
        done = regions or task.get("annotation_id", True)
        return [Annotation(where, recording, regions, [])] if done else []
    if task.get("predictions"):
        reading.notes.append("its predictions are unused")
    finished = [one for one in task["annotations"] if not one.get("was_cancelled")]
    annotations = []
    for one in [one for one in finished if one.get("ground_truth")] or finished:
        values = [result["value"] for result in one["result"] if "value" in result]
        # A transcript or a rating of a region repeats its times, without labels.
        timed = [value for value in values if "start" in value]
        regions = [value for value in timed if "labels" in value or value.keys() <= BARE]
        if len(regions) < len(timed):
            reading.notes.append("what its regions have besides labels is unused")
        choices = [c for value in values if "start" not in value for c in value.get("choices", ())]
        annotations.append(Annotation(where, recording, regions, choices))
    return annotations


def _recording(reading: Reading, where: str, data: Mapping[str, Any]) -> str:
    for value in data.get("audio"), *data.values():
        if isinstance(value, str):
            name = unquote(SERVED.sub("", value, count=1).partition("?")[0])
            if has_audio_suffix(name):
                return name
    raise UserError(f"{reading.path}, {where}: the Label Studio task names no audio file")


def _agreed(reading: Reading, annotations: list[Annotation]) -> Annotation:
    first = annotations[0]
    if len({(*sorted(_events(one.regions)), *sorted(one.choices)) for one in annotations}) > 1:
        reading.report(
            f"{reading.path}, {first.where}: {first.recording} has {len(annotations)} annotations "
            "that differ; keep one, or mark one as ground truth and export as JSON"
        )
    return first


def _events(regions: Iterable[Any]) -> list[tuple[float, float, str]]:
    return [
        (seconds(region["start"]), seconds(region["end"]), str(label))
        for region in regions
        for label in _listed(region.get("labels") or UNNAMED)
    ]


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _are_regions(value: Any) -> bool:
    return isinstance(value, list) and any(
        isinstance(one, dict) and {"start", "end", "labels"} <= one.keys() for one in value
    )
