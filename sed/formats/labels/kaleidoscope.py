"""Kaleidoscope's id.csv and cluster.csv, in which OFFSET is where an event starts."""

import re

from sed.errors import UserError
from sed.formats.labels.model import Labels
from sed.formats.labels.sheet import Sheet

HEADINGS = ("IN FILE", "MANUAL ID", "AUTO ID", "TOP1MATCH")


def is_kaleidoscope(sheet: Sheet) -> bool:
    return sheet.has("IN FILE") and sheet.has("OFFSET") and not sheet.has("start", "onset")


def read_kaleidoscope(sheet: Sheet) -> Labels:
    """MANUAL ID is the class. Until someone fills it in, the rows are the program's detections."""
    reading = sheet.reading
    onset, length = sheet.take("onset", ["OFFSET"]), sheet.take("duration", ["DURATION"])
    label = sheet.take("label", ["MANUAL ID"])
    if "label" not in sheet.chosen and not (label and any(sheet[label])):
        label = sheet.take("label", ["AUTO ID", "TOP1MATCH"]) or label
        reading.detected = bool(sheet.rows)
    if not (onset and length and label):
        raise UserError(sheet.lacking("label" if length else "duration"))
    names = sheet.recordings(sheet.file_column(["IN FILE"]))
    if (folder := sheet.take("folder", ["FOLDER"])) and not reading.options.ignores("filename"):
        names = [f"{a}/{b}" if a and b else b for a, b in zip(sheet[folder], names, strict=True)]
    seconds = sheet.clock(onset, length)
    for index, (name, cell) in enumerate(zip(names, sheet[label], strict=True)):
        with reading.at(f"row {sheet.rows[index]}") as place:
            start = seconds(onset, index)
            stop = start + seconds(length, index)
            for species in re.split(r",(?! )", cell) if name else ():
                if species.lower() == "noise":
                    reading.mention(name)
                    reading.notes.append("rows marked Noise are no events")
                else:
                    reading.add(place, name, start, stop, species, verdict=bool(species) or None)
    sheet.taken.update(filter(lambda column: not sheet.is_text(column), sheet.columns))
    return sheet.labels()
