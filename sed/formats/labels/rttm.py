"""NIST's RTTM, and the UEM files that say which stretches of it were annotated."""

import re

from sed.annotations import RANGE, Annotations
from sed.formats.labels.names import name_parts
from sed.formats.labels.reading import UNNAMED, Reading
from sed.formats.numbers import parse_seconds
from sed.formats.tables import column_key
from sed.formats.text import numbered_lines

# The fields are split at spaces, yet people put spaces in the names of files and speakers.
SPEAKER = re.compile(
    r"SPEAKER (?P<file>.+?) \w+ (?P<onset>[-\d.,][^ ]*) (?P<length>[-\d.,][^ ]*) "
    r"(?:<NA>|NA|[^\d ][^ ]*) [^ ]+ (?P<name>.+)",
    re.IGNORECASE,
)
# After the name come a confidence and a look-ahead time.
ENDING = re.compile(r"(.+?)(?: (<NA>|NA|\d*\.\d+) (?:<NA>|NA|[\d.,]+)| <NA>)?")
NAMELESS = ("", "na", "waveform", "stream", "audio", "file")  # What programs write for no id.


def read_rttm(reading: Reading, text: str) -> Annotations:
    """SPEAKER lines, whose speaker is the class."""
    lines = _lines(text)
    for row, line in lines:
        with reading.at(f"row {row}") as place:
            if line.upper().startswith("SPKR-INFO"):
                continue
            if not (found := SPEAKER.fullmatch(line[:2000])):
                raise ValueError("expected SPEAKER file channel onset duration <NA> <NA> class")
            onset, length = parse_seconds(found["onset"]), parse_seconds(found["length"])
            name, score = (ENDING.fullmatch(found["name"]) or found).groups("")[:2]
            confidence = parse_seconds(score) if re.match(r"[\d.]", score) else None
            recording = _recording(reading, found["file"])
            label = name.replace("<NA>", "") or UNNAMED
            reading.add(place, recording, onset, onset + length, label, confidence)
    if not lines:
        reading.own_recording()
    return reading.labels()


def read_uem(reading: Reading, text: str) -> Annotations:
    """Lines of file, channel, onset and offset."""
    for row, line in _lines(text):
        with reading.at(f"row {row}") as place:
            if len(fields := line.rsplit(" ", 3)) < 4:
                raise ValueError("expected file channel onset offset")
            recording = _recording(reading, fields[0])
            onset, offset = map(parse_seconds, fields[2:])
            reading.add_row(RANGE, place, recording, onset, offset)
    return reading.labels("unlabelled")


def _lines(text: str) -> list[tuple[int, str]]:
    lines = ((row, " ".join(line.split())) for row, line in numbered_lines(text))
    return [(row, line) for row, line in lines if line[0] not in ";#"]


def _recording(reading: Reading, written: str) -> str:
    """An id that is the file's own name, perhaps with `_` for its spaces, means its recording."""
    if (own := reading.recording) is None:
        return written
    key, own_key = (column_key(name_parts(name)[-1]) for name in (written, own))
    is_own = key in (own_key, *NAMELESS) and "/" not in written
    return own if is_own or reading.options.ignores("filename") else written
