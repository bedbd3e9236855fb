"""Tables with a header, of no particular program: events, tags or a list of files."""

import re
from collections.abc import Sequence
from itertools import islice

from sed.errors import UserError
from sed.formats.labels.model import Labels, NotLabelsError
from sed.formats.labels.sheet import DURATION, LABEL, NOTHING, OFFSET, ONSET, TAGS, Sheet
from sed.formats.labels.tags import read_tags, refuse_unnamed_times
from sed.formats.labels.verdicts import Verdict
from sed.formats.numbers import is_number
from sed.formats.tables import column_key

# A time under an unknown name must not turn strong labels into weak ones.
TIMED = re.compile("onset|offset|start|begin|^end|stop|^time|^from$")
FEW_SHOT = {"POS": True, "NEG": False, "UNK": None, "": False}


def read_plain_table(sheet: Sheet, unnamed: str = "") -> Labels:
    """`unnamed` is the class of an event with an empty label, where the format allows that."""
    marked = _class_columns(sheet)
    sheet.taken.update(marked)
    file = sheet.file_column()
    onset = sheet.take("onset", ONSET)
    offset = None if "duration" in sheet.chosen else sheet.take("offset", OFFSET)
    length = sheet.take("duration", DURATION)
    end = offset or length
    label = sheet.take("label", (*LABEL, *TAGS, "text", "name") if onset else (*TAGS, *LABEL))
    classes = [] if label or not onset else marked
    sheet.taken -= set(marked) - set(classes)  # Beside a label, they are verdicts.
    if onset and end and (label or classes):
        names, times = sheet.recordings(file), (onset, end, not offset)
        if label:
            _add_events(sheet, names, times, sheet[label], sheet.verdicts(), unnamed)
        _add_few_shot(sheet, names, times, classes)
        return sheet.labels()
    if onset or offset or any(TIMED.search(column_key(column)) for column in sheet.columns):
        roles = {"onset": onset, "offset": end, "label": label or classes}
        is_metadata = not (label or classes or (onset and end and any(map(is_number, sheet[end]))))
        kind = NotLabelsError if is_metadata else UserError
        raise kind(sheet.lacking(*(role for role, column in roles.items() if not column)))
    if label:
        return read_tags(sheet, sheet.recordings(file), label)
    refuse_unnamed_times(sheet)
    if not file:
        raise NotLabelsError(sheet.lacking("filename", "label"))
    for name in filter(None, sheet.recordings(file)):
        sheet.reading.mention(name)
    return sheet.labels(timed=False)


def _add_events(
    sheet: Sheet,
    names: Sequence[str],
    times: tuple[str, str, bool],
    labels: Sequence[str | None],
    verdicts: Sequence[Verdict],
    unnamed: str = "",
) -> None:
    """`times` names the columns of onset and end, and says whether the latter is a duration.

    A row whose label is None only mentions its recording.
    """
    reading, (first, second, by_length) = sheet.reading, times
    seconds, prefix = sheet.clock(first, second), f"{sheet.path}, row "
    rows = zip(
        names, sheet[first], sheet[second], labels, sheet.confidences(), verdicts, strict=True
    )
    for index, (name, start, end, label, confidence, verdict) in enumerate(rows):
        if not name:
            continue
        reading.mention(name)
        if label is None or (start.lower() in NOTHING and {end.lower(), label.lower()} <= NOTHING):
            continue
        place = f"{prefix}{sheet.rows[index]}"
        try:  # Not `reading.at`, which would take as long as all the rest of a row.
            if not start and not end:
                raise ValueError(
                    f"{label!r} has no times; add them, or put tags in their own table"
                )
            onset, offset = seconds(first, index), seconds(second, index)
            offset += onset if by_length else 0
            reading.add(place, name, onset, offset, label or unnamed, confidence, verdict)
        except ValueError as error:
            reading.report(f"{place}: {error}")


def _class_columns(sheet: Sheet) -> list[str]:
    """Those in which most cells say POS, NEG or UNK."""
    tops = {one: list(islice(filter(None, sheet[one]), 100)) for one in sheet.unused()}
    return [
        one for one, top in tops.items() if 2 * sum(c.upper() in FEW_SHOT for c in top) >= len(top)
    ]


def _add_few_shot(
    sheet: Sheet, names: Sequence[str], times: tuple[str, str, bool], classes: Sequence[str]
) -> None:
    """DCASE's few-shot tables list every event, with POS, NEG or UNK under each class."""
    sheet.reading.covers = tuple(classes)
    for column in classes:
        for row, cell in zip(sheet.rows, sheet[column], strict=True):
            if cell.upper() not in FEW_SHOT:
                sheet.reading.report(f"{sheet.path}, row {row}: {cell!r} is not POS, NEG or UNK")
        verdicts = [FEW_SHOT.get(cell.upper(), False) for cell in sheet[column]]
        labels = [None if verdict is False else column for verdict in verdicts]
        _add_events(sheet, names, times, labels, verdicts)
