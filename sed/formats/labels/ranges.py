"""annotated.tsv: what was listened for, and where."""

import math
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from sed.errors import UserError
from sed.formats.labels.model import Labels
from sed.formats.labels.names import match_names
from sed.formats.labels.sheet import DURATION, LABEL, OFFSET, ONSET, TAGS, Sheet

ANNOTATED = "annotated.tsv"


def is_ranges(path: Path) -> bool:
    """Only the name tells ranges from events."""
    return path.name.lower() == ANNOTATED


def ranges_beside(file: Path) -> Path | None:
    """The table of ranges that holds for a label file: a UEM file of its name, or its folder's."""
    uem = [file.with_suffix(".uem")] if file.suffix.lower() == ".rttm" else []
    candidates = (*uem, *filter(is_ranges, sorted(file.parent.glob("[aA]*"))))
    return next((one for one in candidates if one.is_file() and one != file), None)


def read_ranges(sheet: Sheet) -> Labels:
    """A row without a label is of every class, and one without times of its whole recording."""
    reading, file = sheet.reading, sheet.file_column()
    onset, offset = sheet.take("onset", ONSET), sheet.take("offset", OFFSET)
    end = offset or sheet.take("duration", DURATION)
    label = sheet.take("label", LABEL)
    if not file or bool(onset) != bool(end):
        raise UserError(sheet.lacking("filename" if not file else "offset" if onset else "onset"))
    if not label and sheet.has(*TAGS):
        raise UserError(f"{sheet.path}: give each class a row of its own, under event_label")
    if unused := sheet.unused() if not (label and onset) else ():
        # It may be the one that is lacking, without which too much would count as known.
        raise UserError(f"{sheet.lacking('onset' if label else 'label')}, or delete {unused[0]!r}")
    seconds = sheet.clock(*filter(None, (onset, end)))
    for index, name in enumerate(sheet.recordings(file)):
        with reading.at(f"row {sheet.rows[index]}") as place:
            start, stop = 0.0, math.inf
            if onset and end and (sheet[onset][index] or sheet[end][index]):
                start = seconds(onset, index)
                stop = seconds(end, index) + (0 if offset else start)
            if name:
                reading.add_annotated(
                    place, name, start, stop, sheet[label][index] if label else ""
                )
    return sheet.labels(timed=False)


def limited_by(labels: Labels, ranges: Labels, limited: Iterable[str]) -> Labels | None:
    """As `limited_to`, for ranges that may spell names otherwise. None if they name others."""
    names = match_names(ranges.recordings, set(labels.recordings))
    if ranges.recordings and not names:
        return None
    return limited_to(labels, ranges.renamed(names), limited)


def limited_to(labels: Labels, ranges: Labels, limited: Iterable[str]) -> Labels:
    """The labels, with nothing known of the `limited` recordings outside the ranges."""
    recordings = tuple(dict.fromkeys((*labels.recordings, *ranges.recordings)))
    return replace(
        labels,
        recordings=recordings,
        tags=None if labels.tags is None else dict.fromkeys(recordings, ()) | labels.tags,
        annotated=labels.annotated + ranges.annotated,
        partial=(*labels.partial, *limited),
    )
