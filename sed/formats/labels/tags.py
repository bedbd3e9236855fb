"""Tables of clip tags: a list of classes in a cell, or a row for each."""

import csv
import math
import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from itertools import permutations

from sed.errors import UserError
from sed.events import LIKELY
from sed.formats.labels.model import Labels, class_name
from sed.formats.labels.sheet import TAGS, Sheet
from sed.formats.numbers import decimal_mark, is_number, parse_seconds
from sed.formats.tables import column_key, find_column

NOT_A_TIME = re.compile("^lat|^lon|^dur|length|freq|hz|fold")
MOST_COMPARED = 20  # Columns; every pair of them is tried.


def read_tags(sheet: Sheet, names: Sequence[str], column: str) -> Labels:
    reading = sheet.reading
    cells = list(map(class_name, sheet[column]))
    is_list = find_column([column], TAGS) is not None
    lists = _tag_lists(cells, is_list, reading.classes)
    # A tag that is more likely false than true says nothing of its clip.
    verdicts = (
        None if not reading.judged and confidence is not None and confidence < LIKELY else verdict
        for verdict, confidence in zip(sheet.verdicts(), sheet.confidences(), strict=True)
    )
    for row, name, tags, verdict in zip(sheet.rows, names, lists, verdicts, strict=True):
        if not name:
            continue
        with reading.at(f"row {row}") as place:
            reading.add_tags(name, tags if verdict is True else [verdict] if verdict else ())
            for tag in tags if reading.judged or not verdict else ():
                reading.add_verdict(place, name, 0, math.inf, tag, verdict)
    refuse_unnamed_times(sheet)
    return sheet.labels(tagged=True)


def refuse_unnamed_times(sheet: Sheet) -> None:
    """Two columns of fractions or clock times, the second never below the first."""
    numeric = [
        column
        for column in sheet.unused()
        if not NOT_A_TIME.search(column_key(column))
        and all(map(is_number, filter(None, sheet[column][:100])))
    ]
    for first, second in permutations(numeric[:MOST_COMPARED], 2):
        pairs = [pair for pair in zip(sheet[first], sheet[second], strict=True) if all(pair)]
        cells = [cell for pair in pairs for cell in pair]
        mark = decimal_mark(cells)
        with suppress(ValueError):
            if not all(map(str.isdecimal, cells)) and all(
                0 <= parse_seconds(a, mark) <= parse_seconds(b, mark) for a, b in pairs
            ):
                raise UserError(
                    f"{sheet.path}: {first!r} and {second!r} look like times: name them with "
                    "--columns onset=NAME offset=NAME, or delete them if the table holds clip tags"
                )


def join_tags(tags: Iterable[str]) -> str:
    """A cell of `event_labels`, in which a name that holds a separator is quoted."""
    quoted = (
        '"' + tag.replace('"', '""') + '"' if re.search('[,;"]', tag) else tag for tag in tags
    )
    return ",".join(quoted)


def _tag_lists(cells: Sequence[str], is_list: bool, classes: Collection[str]) -> list[list[str]]:
    known, whole_cells, lists = set(classes), set(cells), []
    for cell in cells:
        parts = _split_tags(cell, known)
        # Under `label`, "Dog, barking" is one class unless Dog and barking both stand alone.
        # Names seldom hold a semicolon, so there one such part is enough.
        alone = [part in whole_cells or part in known for part in parts]
        lists.append(parts if is_list or all(alone) or (";" in cell and any(alone)) else [cell])
    return lists


def _split_tags(cell: str, classes: set[str]) -> list[str]:
    if cell in classes:
        return [cell]
    separator = ";" if ";" in cell and '"' not in cell else ","
    cells = next(
        csv.reader([separator.join(cell.splitlines())], delimiter=separator, skipinitialspace=True)
    )
    parts, tags = [part.strip() for part in cells if part.strip()], []
    while parts:
        runs = (
            (count, glue.join(parts[:count])) for count in range(5, 1, -1) for glue in (", ", ",")
        )
        count, tag = next((run for run in runs if run[1] in classes), (1, parts[0]))
        tags.append(tag)
        del parts[:count]
    return tags
