"""Raven selection tables, which BirdNET and `detect` write too."""

import math
import re
from collections.abc import Hashable, Iterator, Mapping

from sed.annotations import Annotations
from sed.errors import UserError
from sed.formats.labels.names import name_parts
from sed.formats.labels.reading import UNNAMED
from sed.formats.labels.sheet import LABEL, REMARK, Sheet
from sed.formats.numbers import is_number
from sed.formats.tables import find_column

HEADINGS = ("Selection", "View", "File Offset", "Begin Path", "Low Freq (Hz)")
MEASUREMENT = re.compile(
    r"selection|view|channel|(begin|end) .*|.*\((s|ms|hz.*|k?u|db.*|bits|samples|frames|%)\)"
    r"|.*\b(time|freq|power|entropy|amp|energy|bw|dur|length|offset|pfc|snr|leq|sel)\b.*",
    re.IGNORECASE,
)
NO_CALL = "nocall"  # BirdNET's row for a file without detections.
ROUNDING = 0.01  # Seconds.


def is_raven(sheet: Sheet) -> bool:
    return sheet.has("Begin Time") and sheet.has(*HEADINGS)


def read_raven(sheet: Sheet) -> Annotations:
    """Begin Time runs on through a sequence of files, and File Offset starts again in each."""
    reading = sheet.reading
    begin, end = sheet.take("onset", ["Begin Time"]), sheet.take("offset", ["End Time"])
    if not begin or not end:
        raise UserError(f"{sheet.path}: add the measurement End Time (s) in Raven")
    last = sheet.take("last", ["End Path", "End File"])
    file = sheet.file_column(["Begin Path", "Begin File", "filename", "file"])
    within = sheet.take("within", ["File Offset"])
    if file and not within and len(set(sheet[file])) > 1:
        raise UserError(f"{sheet.path}: add the measurement File Offset (s) in Raven")
    confidences, verdicts = sheet.confidences(blank=1.0), sheet.verdicts()
    label = _class_column(sheet)
    names = sheet.recordings(file)
    labels = sheet[label] if label else [""] * len(names)
    selection = find_column(sheet.columns, ["Selection"])
    numbers = sheet[selection] if selection else [""] * len(names)
    elsewhere = sheet.on_other_channels(["Channel"], selections=numbers)
    seconds = sheet.clock(begin, end, *filter(None, [within]))
    starts: dict[str, float] = {}  # Of each file, in the sequence's time.
    selections: dict[Hashable, tuple[int, float, float, float]] = {}
    for index, name in enumerate(names):
        with reading.at(f"row {sheet.rows[index]}"):
            onset, offset = seconds(begin, index), seconds(end, index)
            start = onset - seconds(within, index) if within else 0.0
            if not file and start > ROUNDING and not reading.options.ignores("filename"):
                raise ValueError("it lies in a later file; add the measurement Begin File in Raven")
            if name:
                reading.mention(name)
                starts.setdefault(name, start)
            if name and labels[index].lower() != NO_CALL:
                # A selection has a row for each view that shows it.
                key = numbers[index] or index, onset, offset, name, labels[index], verdicts[index]
                selections.setdefault(key, (index, onset, offset, start))
    for index, onset, offset, start in selections.values():
        with reading.at(f"row {sheet.rows[index]}") as place:
            name, ends_in = names[index], sheet[last][index] if last and file else ""
            pieces = [(name, onset - start, offset - start)]
            if ends_in and name_parts(ends_in)[-1] != name_parts(name)[-1]:
                pieces = list(_across_files(onset, offset, name, ends_in, starts))
            said = (
                labels[index] or UNNAMED,
                confidences[index],
                None if elsewhere[index] else verdicts[index],
            )
            for piece, first, second in pieces:
                reading.add(place, piece, round(first, 9), second, *said)
    sheet.taken.update(filter(MEASUREMENT.fullmatch, sheet.columns))
    if label:
        sheet.refuse_unnamed_corrections(label)
    return sheet.labels()


def _class_column(sheet: Sheet) -> str | None:
    """A column with a class's usual name, or where there is none the one that the user added."""
    usual = ("annotation", *LABEL, "species code", "scientific name")
    filled = (name for name in usual if find_column(sheet.unused(), [name]))
    if (column := sheet.take("label", list(filled))) or sheet.has(*usual):
        return column
    added = [
        column
        for column in sheet.unused()
        if not (MEASUREMENT.fullmatch(column) or REMARK.fullmatch(column))
        and not all(is_number(cell) and not cell.isdecimal() for cell in sheet[column] if cell)
    ]
    if not added or sheet.reading.options.ignores("label"):
        return None
    if len(added) > 1:
        raise UserError(
            f"{sheet.path}: which of {', '.join(added)} is the class? Add --columns label=NAME"
        )
    sheet.reading.notes.append(f"the class is taken from the column {added[0]!r}")
    return sheet.take("label", added)


def _across_files(
    onset: float, offset: float, first: str, last: str, starts: Mapping[str, float]
) -> Iterator[tuple[str, float, float]]:
    """The part of a selection in each file that it touches."""
    files = sorted((start, name) for name, start in starts.items() if start >= starts[first])
    files = [(start, name) for start, name in files if start < offset + ROUNDING]
    if not files or name_parts(files[-1][1])[-1] != name_parts(last)[-1]:
        raise ValueError(
            f"the selection runs from {first} into {last}, and no row shows where that begins; "
            "draw it as one selection in each file"
        )
    for (start, name), (stop, _) in zip(files, [*files[1:], (math.inf, "")], strict=True):
        if offset > start:
            yield name, max(onset - start, 0), min(offset, stop) - start
