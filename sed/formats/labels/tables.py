"""Tables with a header, of no particular program: events, tags, ranges, durations or just files."""

import csv
import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import islice, permutations
from pathlib import Path

from sed.annotations import RANGE, Annotations
from sed.errors import UserError
from sed.events import LIKELY
from sed.formats.labels.reading import NotLabelsError, Verdict, class_name
from sed.formats.labels.sheet import (
    DURATION,
    FILE,
    LABEL,
    NOTHING,
    OFFSET,
    ONSET,
    REMARK,
    TAGS,
    TOTALS,
    Sheet,
    require_column,
)
from sed.formats.numbers import decimal_mark, is_number, parse_seconds
from sed.formats.tables import column_key, find_column, read_cells
from sed.formats.text import a_few

# A time under an unknown name must not turn strong labels into weak ones.
TIMED = re.compile("onset|offset|start|begin|^end|stop|^time|^from$")
FEW_SHOT = {"POS": True, "NEG": False, "UNK": None, "": False}
ONE_HOT = {"1": True, "1.0": True, "TRUE": True, "0": False, "0.0": False, "FALSE": False}
BOOKKEEPING = re.compile(r"channel|fold|split|is[\W_].+|valid.*|verified", re.IGNORECASE)
NOT_A_TIME = re.compile("^lat|^lon|^dur|length|freq|hz|fold")
MOST_COMPARED = 20  # Columns; every pair of them is tried.
PYTHON_TEXT = re.compile(r"""'([^']*)'|"([^"]*)\"""")
PYTHON_LIST = re.compile(rf"[\[({{]\s*(?:(?:{PYTHON_TEXT.pattern})[\s,]*)*[\])}}]")
ANNOTATED = "annotated.tsv"


def read_plain_table(sheet: Sheet, unnamed: str = "") -> Annotations:
    """`unnamed` is the class of an event with an empty label, where the format allows that."""
    marked = _class_columns(sheet)
    sheet.taken.update(marked)
    file = sheet.file_column()
    onset = sheet.take("onset", ONSET)
    offset = None if "duration" in sheet.chosen else sheet.take("offset", OFFSET)
    length = sheet.take("duration", DURATION)
    end = offset or length
    label = sheet.take("label", (*LABEL, *TAGS, "text", "name") if onset else (*TAGS, *LABEL))
    classes = [] if label or not onset else marked or _one_hot_columns(sheet)
    others = [one for one in sheet.unused() if one not in classes and not REMARK.fullmatch(one)]
    is_unclear = others or len(classes) == 1 or any(map(BOOKKEEPING.fullmatch, classes))
    if classes and end and is_unclear and not (marked or sheet.reading.options.ignores("label")):
        raise UserError(
            f"{sheet.lacking('label')}; if {a_few(classes, 20)} are the classes, add --columns "
            "label=none"
        )
    sheet.taken.update(classes)
    sheet.taken -= set(marked) - set(classes)  # Beside a label, they are verdicts.
    if onset and end and (label or classes):
        names, times = sheet.recordings(file), (onset, end, not offset)
        if label:
            lists = _class_lists(sheet, label, timed=True)
            _add_events(sheet, names, times, lists, sheet.verdicts(), unnamed)
            sheet.refuse_unnamed_corrections(label)
        _add_class_columns(sheet, names, times, classes)
        return sheet.labels()
    if onset or offset or any(TIMED.search(column_key(column)) for column in sheet.columns):
        roles = {"onset": onset, "offset": end, "label": label or classes}
        is_metadata = not (label or classes or (onset and end and any(map(is_number, sheet[end]))))
        kind = NotLabelsError if is_metadata else UserError
        raise kind(sheet.lacking(*(role for role, column in roles.items() if not column)))
    if label:
        return _read_tags(sheet, sheet.recordings(file), label)
    _refuse_unnamed_times(sheet)
    if file and len(flags := _one_hot_columns(sheet)) > 1:
        raise NotLabelsError(
            f"{sheet.path} has neither times nor a column of labels: if {a_few(flags)} are "
            "classes, list those of each recording in one column named labels"
        )
    if not file:
        raise NotLabelsError(sheet.lacking("filename", "label"))
    for name in filter(None, sheet.recordings(file)):
        sheet.reading.mention(name)
    return sheet.labels("unlabelled")


def _add_events(
    sheet: Sheet,
    names: Sequence[str],
    times: tuple[str, str, bool],
    labels: Sequence[Sequence[str]],
    verdicts: Sequence[Verdict],
    unnamed: str = "",
) -> None:
    """`times` names the columns of onset and end, and says whether the latter is a duration.

    Each row has a list of classes. Without any, it only mentions its recording.
    """
    reading, (first, second, by_length) = sheet.reading, times
    seconds, prefix = sheet.clock(first, second), f"{sheet.path}, row "
    elsewhere = sheet.on_other_channels()
    rows = zip(
        names, sheet[first], sheet[second], labels, sheet.confidences(), verdicts, strict=True
    )
    for index, (name, start, end, classes, confidence, verdict) in enumerate(rows):
        if not name:
            continue
        if not classes or (
            start.lower() in NOTHING and {end.lower(), classes[0].lower()} <= NOTHING
        ):
            reading.mention(name)
            continue
        place = f"{prefix}{sheet.rows[index]}"
        try:  # Not `reading.at`, which would take as long as all the rest of a row.
            if not start and not end:
                raise ValueError(
                    f"{classes[0]!r} has no times; add them, or put tags in their own table"
                )
            onset, offset = seconds(first, index), seconds(second, index)
            offset += onset if by_length else 0
            said = None if elsewhere[index] else verdict
            for label in classes:
                reading.add(place, name, onset, offset, label or unnamed, confidence, said)
        except ValueError as error:
            reading.mention(name)
            reading.report(f"{place}: {error}")


def _class_columns(sheet: Sheet) -> list[str]:
    """Those in which most cells say POS, NEG or UNK."""
    tops = {one: list(islice(filter(None, sheet[one]), 100)) for one in sheet.unused()}
    return [
        one for one, top in tops.items() if 2 * sum(c.upper() in FEW_SHOT for c in top) >= len(top)
    ]


def _one_hot_columns(sheet: Sheet) -> list[str]:
    """Those of only 0 and 1. A single one must have both, or it may be a channel's number."""
    marks = {one: {ONE_HOT.get(c.upper()) for c in set(sheet[one]) if c} for one in sheet.unused()}
    columns = [one for one in marks if None not in marks[one] and not REMARK.fullmatch(one)]
    return columns if len(columns) != 1 or len(marks[columns[0]]) > 1 else []


def _add_class_columns(
    sheet: Sheet, names: Sequence[str], times: tuple[str, str, bool], classes: Sequence[str]
) -> None:
    """Each class has a column of 0 and 1, or as in DCASE's few-shot tables of POS, NEG and UNK."""
    sheet.reading.covers, marks = tuple(classes), FEW_SHOT | ONE_HOT
    for column in classes:
        for row, cell in zip(sheet.rows, sheet[column], strict=True):
            if cell.upper() not in marks:
                sheet.reading.report(f"{sheet.path}, row {row}: {cell!r} is not POS, NEG or UNK")
        verdicts = [marks.get(cell.upper(), False) for cell in sheet[column]]
        labels = [() if verdict is False else (column,) for verdict in verdicts]
        _add_events(sheet, names, times, labels, verdicts)


def _read_tags(sheet: Sheet, names: Sequence[str], column: str) -> Annotations:
    reading, lists = sheet.reading, _class_lists(sheet, column, timed=False)
    # A tag that is more likely false than true says nothing of its clip.
    verdicts = (
        None if not reading.judged and confidence is not None and confidence < LIKELY else verdict
        for verdict, confidence in zip(sheet.verdicts(), sheet.confidences(), strict=True)
    )
    for row, name, tags, verdict in zip(sheet.rows, names, lists, verdicts, strict=True):
        if not name:
            continue
        reading.mention(name)
        with reading.at(f"row {row}") as place:
            for tag in tags:
                reading.add(place, name, 0, math.inf, tag, verdict=verdict)
    _refuse_unnamed_times(sheet)
    return sheet.labels("weak")


def _refuse_unnamed_times(sheet: Sheet) -> None:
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


def _class_lists(sheet: Sheet, column: str, timed: bool) -> list[list[str]]:
    """The classes in each cell, which may be a list as Python prints one."""
    is_plural = find_column([column], TAGS) is not None
    cells = {cell: class_name(cell) for cell in set(sheet[column])}
    known, lists = set(sheet.reading.classes), {}
    single = known.union(cells.values())
    # Without quotes, brackets mark lists only where one is empty or has a comma: `[cough]` is not.
    bracketed = any(re.fullmatch(r"\[(.*,.*)?\]", text) for text in cells.values())
    for cell, text in cells.items():
        if PYTHON_LIST.fullmatch(text) and text not in known:
            lists[cell] = [a or b for a, b in PYTHON_TEXT.findall(text)]
        elif bracketed and re.fullmatch(r"\[.*\]", text) and text not in known:
            lists[cell] = _split_tags(text[1:-1], known)
        elif timed and not (is_plural and text):
            lists[cell] = [text]
        else:
            # "Dog, barking" is one class unless Dog and barking both stand alone, or the column is
            # one of tags. Names seldom hold a semicolon, so there less is enough.
            parts = _split_tags(text, known)
            alone = [part in single for part in parts]
            is_list = (is_plural and not timed) or all(alone)
            is_list |= ";" in text and (is_plural or any(alone))
            lists[cell] = parts if is_list else [text]
    return [lists[cell] for cell in sheet[column]]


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


def is_ranges(path: Path) -> bool:
    """Only the name tells ranges from events."""
    return path.name.lower() == ANNOTATED


def ranges_beside(file: Path) -> Path | None:
    """The table of ranges that holds for a label file: a UEM file of its name, or its folder's."""
    uem = [file.with_suffix(".uem")] if file.suffix.lower() == ".rttm" else []
    candidates = (*uem, *filter(is_ranges, sorted(file.parent.glob("[aA]*"))))
    return next((one for one in candidates if one.is_file() and one != file), None)


def read_ranges(sheet: Sheet) -> Annotations:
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
                reading.add_row(
                    RANGE, place, name, start, stop, sheet[label][index] if label else ""
                )
    return sheet.labels("unlabelled")


def read_durations(path: Path, encoding: str | None = None) -> dict[str, float]:
    table = read_cells(path, frozenset(map(column_key, (*FILE, *DURATION))), encoding=encoding)
    names, cells = (
        table.columns[require_column(path, table.columns, wanted)] for wanted in (FILE, DURATION)
    )
    mark = decimal_mark(cells)
    durations: dict[str, float] = {}
    for row, name, cell in zip(table.rows, names, cells, strict=True):
        try:
            seconds = parse_seconds(cell, mark)
        except ValueError as error:
            raise UserError(f"{path}, row {row}: {error}") from error
        if column_key(name) in TOTALS:
            raise UserError(f"{path}, row {row}: {name!r} is no recording; delete the row")
        if seconds <= 0 or not name:
            raise UserError(f"{path}, row {row}: give a file name and a duration above 0")
        if durations.setdefault(name, seconds) != seconds:
            raise UserError(f"{path}, row {row}: {name} has another duration above; keep one")
    return durations
