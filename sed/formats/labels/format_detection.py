"""Which format a label file has."""

import gc
import json
import re
from collections.abc import Collection
from pathlib import Path

from sed.annotations import Annotations
from sed.errors import UserError
from sed.formats.labels import documents, kaleidoscope, label_studio, raven, sonic_visualiser, tiers
from sed.formats.labels.headerless import read_headerless
from sed.formats.labels.reading import NotLabelsError, Reading, ReadOptions
from sed.formats.labels.rttm import read_rttm, read_uem
from sed.formats.labels.sheet import HEADINGS, MILLISECONDS, OFFSET, ONSET, Sheet
from sed.formats.labels.tables import is_ranges, read_plain_table, read_ranges
from sed.formats.numbers import is_number
from sed.formats.tables import HEADER_WITHIN, SHEETS, column_key, read_cells
from sed.formats.text import Report, check_readable, read_text, refuse

LABEL_SUFFIXES = (
    *(".txt", ".lab", ".ann", ".tsv", ".csv", *SHEETS),
    *(".rttm", ".uem", ".jams", ".json", ".textgrid", ".eaf", ".svl", ".xml"),
)
IN_MILLISECONDS = (f"{name} {unit}" for name in (*ONSET, *OFFSET) for unit in MILLISECONDS)
HEADING_KEYS = frozenset(
    map(column_key, (*HEADINGS, *IN_MILLISECONDS, *raven.HEADINGS, *kaleidoscope.HEADINGS, "time"))
)
TABLES = (
    (label_studio.is_label_studio, label_studio.read_label_studio_table),
    (raven.is_raven, raven.read_raven),
    (kaleidoscope.is_kaleidoscope, kaleidoscope.read_kaleidoscope),
    (tiers.is_elan_table, tiers.read_elan_table),
    (sonic_visualiser.is_layer, sonic_visualiser.read_layer_table),
)
SPEAKS_OF_TIMES = re.compile(r"\b(onset|start|begin)|start_?time|label|annotation", re.IGNORECASE)


def read_labels(
    path: Path,
    report: Report = refuse,
    classes: Collection[str] = (),
    recording: str | None = None,
    options: ReadOptions | None = None,
) -> Annotations:
    """Read a label file of any format as given: nothing is merged or sorted.

    Known `classes` keep their commas in a list of tags. `recording` is the one that the file
    labels if it names none itself.
    """
    # The collector would look through a long table's rows again and again, and find no garbage.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        return _read(Reading(Path(path), report, classes, recording, options or ReadOptions()))
    finally:
        if was_collecting:
            gc.enable()


def _read(reading: Reading) -> Annotations:
    path = reading.path
    check_readable(path)
    suffix = path.suffix.lower()
    if suffix == ".eaf":
        return tiers.read_elan(reading)
    if suffix == ".svl":
        return sonic_visualiser.read_svl(reading)
    if suffix in SHEETS or is_ranges(path):
        return _read_table(reading)
    if suffix == ".textgrid" and path.read_bytes().startswith(b"ooBinaryFile"):
        raise UserError(f"{path} is a binary TextGrid: save it as a text file in Praat")
    if suffix == ".xml":
        if re.search(rb"<sv[\s>]", path.read_bytes()[:1000]):
            return sonic_visualiser.read_svl(reading)
        raise NotLabelsError(f"{path} is XML, but not Sonic Visualiser's: export it as a table")
    text = read_text(path, reading.options.encoding)
    top = text[:100_000].lstrip()
    if suffix in (".json", ".jams") or re.match(r'\[\s*[{\[\]]|\{\s*"', top):
        return _read_json(reading, text)
    if suffix == ".textgrid" or top.startswith('File type = "ooTextFile'):
        return tiers.read_textgrid(reading, text)
    if suffix == ".rttm" or re.match(r"(SPEAKER|SPKR-INFO)\s.*<NA>", top):
        return read_rttm(reading, text)
    if suffix == ".uem":
        return read_uem(reading, text)
    if re.match(r"<[?!\w]", top):
        raise _unknown(reading, top, "XML, but no .eaf of ELAN or .svl of Sonic Visualiser")
    if any(_is_header(line, _keys(reading)) for line in top.split("\n")[:HEADER_WITHIN]):
        return _read_table(reading)
    return read_headerless(reading, text)


def _keys(reading: Reading) -> frozenset[str]:
    named = reading.options.columns
    own = (named[role] for role in named if not reading.options.ignores(role))
    return HEADING_KEYS.union(column_key(name) for name in own if not name.isdecimal())


def _is_header(line: str, keys: frozenset[str]) -> bool:
    """A row of data may have a class named `start` too, but it has its times as well."""
    cells = [cell.strip(' "') for cell in re.split(r"[\t;,|]", line[:10_000])]
    if len(cells) == 1 and column_key(cells[0]) not in keys:
        cells = cells[0].split()
        if 2 * sum(column_key(cell) in keys for cell in cells) < len(cells):
            return False  # A sentence.
    known = sum(column_key(cell[:100]) in keys for cell in cells)
    if not known or re.match(r'[\s"]*[\d.,:]*\d[\s",;|]+\d', line):
        return False
    return known > 2 or not any(map(is_number, cells))


def read_annotated(path: Path, options: ReadOptions) -> Annotations:
    """A UEM file, or a table like annotated.tsv under any name."""
    if path.suffix.lower() == ".uem":
        return read_labels(path, options=options)
    return _read_table(Reading(path, refuse, (), None, options), ranges=True)


def _read_table(reading: Reading, ranges: bool = False) -> Annotations:
    cells = read_cells(reading.path, _keys(reading), reading.report, reading.options.encoding)
    sheet = Sheet(reading, documents.without_alarms(reading, cells))
    if ranges or is_ranges(reading.path):
        return read_ranges(sheet)
    if read := next((read for is_one, read in TABLES if is_one(sheet)), None):
        return read(sheet)
    is_birdnet = sheet.has("Scientific name") and sheet.has("Common name")
    reading.soft = bool(reading.options.soft) and not is_birdnet
    labels = read_plain_table(sheet)
    if reading.options.soft is None and labels.detected and not is_birdnet and _is_grid(labels):
        raise UserError(
            f"{reading.path} has confidences on a grid of times: add --soft if they are soft "
            "labels, or --columns confidence=none if every row is a true event"
        )
    return labels


def _is_grid(labels: Annotations) -> bool:
    """Whether many rows begin where another of their class ends, which detections do not."""
    rows = labels.present.head(5000)
    ends = set(zip(rows["filename"], rows["event_label"], rows["offset"], strict=True))
    starts = zip(rows["filename"], rows["event_label"], rows["onset"], strict=True)
    return 4 * sum(start in ends for start in starts) > len(rows)


def _read_json(reading: Reading, text: str) -> Annotations:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise _unknown(reading, text, f"not valid JSON ({error})") from error
    first = document[0] if isinstance(document, list) and document else document
    if isinstance(first, dict):
        if label_studio.is_task(first):
            return label_studio.read_label_studio(
                reading, [first] if first is document else document
            )
        if {"filename", "events"} <= first.keys():
            return documents.read_detected(reading, [first] if first is document else document)
    if reading.path.suffix.lower() == ".jams" or '"namespace"' in text:
        return documents.read_jams(reading, document)
    raise _unknown(reading, text, "JSON, but not that of JAMS, Label Studio or `detect`")


def _unknown(reading: Reading, text: str, what: str) -> UserError:
    kind = UserError if SPEAKS_OF_TIMES.search(text) else NotLabelsError
    return kind(f"{reading.path} is {what}: export its labels as a table")
