"""Kaleidoscope's id.csv and cluster.csv, in which OFFSET is where an event starts."""

import re

from sed.annotations import UNJUDGED, UNKNOWN, Annotations
from sed.errors import UserError
from sed.formats.labels.sheet import Sheet
from sed.formats.tables import column_key

HEADINGS = ("IN FILE", "MANUAL ID", "AUTO ID", "TOP1MATCH")
NO_ID = "noid"  # Something is there, and nobody knows what.


def is_kaleidoscope(sheet: Sheet) -> bool:
    return sheet.has("IN FILE") and sheet.has("OFFSET") and not sheet.has("start", "onset")


def read_kaleidoscope(sheet: Sheet) -> Annotations:
    """MANUAL ID is the class. Until someone fills it in, the rows are the program's detections."""
    reading = sheet.reading
    onset, length = sheet.take("onset", ["OFFSET"]), sheet.take("duration", ["DURATION"])
    label = sheet.take("label", ["MANUAL ID"])
    automatic = sheet.take("automatic", ["AUTO ID", "TOP1MATCH", "common name"])
    if "label" not in sheet.chosen and not (label and any(sheet[label])):
        label, reading.detected = automatic or label, bool(sheet.rows)
    if not (onset and length and label):
        raise UserError(sheet.lacking("label" if length else "duration"))
    names = sheet.recordings(sheet.file_column(["IN FILE"]), ["FOLDER"])
    seconds = sheet.clock(onset, length)
    scores = sheet.confidences(blank=1.0) if reading.detected else [None] * len(names)
    elsewhere = sheet.on_other_channels(["CHANNEL"], first=0)
    for index, (name, cell) in enumerate(zip(names, sheet[label], strict=True)):
        with reading.at(f"row {sheet.rows[index]}") as place:
            start = seconds(onset, index)
            stop = start + seconds(length, index)
            for species in re.split(r",(?! )", cell) if name else ():
                if species.lower() == "noise":
                    reading.mention(name)
                    reading.notes.append("rows marked Noise are no events")
                elif column_key(species) in ("", NO_ID):
                    reading.add_row(UNKNOWN, place, name, start, stop)
                else:
                    verdict = None if elsewhere[index] else True
                    reading.add(place, name, start, stop, species, scores[index], verdict)
            guess = sheet[automatic][index] if automatic and name and not cell else ""
            if column_key(guess) not in ("", NO_ID, "noise"):
                reading.add_row(UNJUDGED, place, name, start, stop, guess)
    sheet.taken.update(filter(lambda column: not sheet.is_text(column), sheet.columns))
    return sheet.labels()
