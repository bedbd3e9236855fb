"""Lists without a header, whose layout shows in which cells are numbers.

Audacity and .lab tracks, TUT's and sed_eval's lists, MAESTRO's soft labels, and the text exports of
ELAN and Sonic Visualiser.
"""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress

from sed.annotations import Annotations
from sed.errors import UserError
from sed.formats.labels.names import has_audio_suffix
from sed.formats.labels.reading import SPREADSHEET_ERROR, UNNAMED, NotLabelsError, Reading
from sed.formats.labels.sheet import Sheet
from sed.formats.labels.tables import read_plain_table
from sed.formats.numbers import is_number, parse_seconds
from sed.formats.tables import MAX_CELLS, QUOTED, Cells, Row, unquoted
from sed.formats.text import a_few, numbered_lines

FRACTION = re.compile(r"[01]?[.,]\d+|\d(\.\d+)?e-\d+")
NANOSECONDS = re.compile(r"\d+[.,]\d{9}")  # As Sonic Visualiser writes times.
SPACED_TIMES = re.compile(r"\s*(\S+ +)??[\d.,:]*\d +\d[\d.,:]*(?: |$)")
# Audacity's line with the frequencies of the label above it, and Excel's with the separator.
NO_ROW = re.compile(r'"?\\"?([\s,;]|$)|sep=.$')
SAMPLE = 200  # Rows that decide the layout.


def read_headerless(reading: Reading, text: str) -> Annotations:
    rows = _below_title(reading, _rows(reading, text))
    width = max((len(cells) for _, cells in rows), default=0)
    if width * len(rows) > MAX_CELLS:
        raise UserError(f"{reading.path} is over the limit of {MAX_CELLS:,} cells: split it")
    padded = [[*cells, *[""] * (max(width, 3) - len(cells))] for _, cells in rows]
    columns: list[Sequence[str]] = list(zip(*padded, strict=True)) or [(), (), ()]
    numbered = {
        role: int(name) - 1
        for role, name in reading.options.columns.items()
        if name.isdecimal() and 0 < int(name) <= len(columns)
    }
    reading.options.met.update(numbered)
    roles = numbered if "onset" in numbered else _layout(reading, columns) | numbered
    named = {role: columns[place] for role, place in roles.items()}
    named.setdefault("label", [""] * len(rows))
    named |= {f"column {n + 1}": one for n, one in enumerate(columns) if n not in roles.values()}
    reading.soft = "confidence" in roles and ".BirdNET." not in reading.path.name
    return read_plain_table(Sheet(reading, Cells([row for row, _ in rows], named)), UNNAMED)


def _rows(reading: Reading, text: str) -> list[Row]:
    rows: list[Row] = []
    for row, line in numbered_lines(text):
        if line[0] == "#" and not SPREADSHEET_ERROR.match(line):
            if re.match(r"#\s*[\d.]+\W+\d", line):
                reading.notes.append("rows that start with # are unused")
        elif not NO_ROW.match(line) and any(cells := _cells(line)):
            while not cells[-1]:
                cells.pop()
            rows.append((row, cells))
    return rows


def _below_title(reading: Reading, rows: list[Row]) -> list[Row]:
    """A title is a line or two of one cell, above rows that start with a time or a file."""
    for start, (_, cells) in enumerate(rows[:4]):
        if has_audio_suffix(cells[0]) or (len(cells) > 1 and is_number(cells[0])):
            reading.notes += ["its title is unused"] * bool(start)
            return rows[start:]
        if len(cells) > 1 or not cells[0][0].isalpha():
            break
    return rows


def _cells(line: str) -> list[str]:
    """Programs write tabs; people who type a list use what comes to hand."""
    spaced = SPACED_TIMES.match(line)
    for separator in "\t;|":
        if separator in line and not (spaced and separator not in line[: spaced.end()]):
            pattern = (
                rf"(?:^|[{separator}])( *{QUOTED.pattern} *(?=[{separator}]|$)|[^{separator}]*)"
            )
            return [unquoted(cell.strip()) for cell, _ in re.findall(pattern, line.strip(" "))]
    glue = " " if spaced and "," not in (spaced[1] or "") else ","
    pattern = rf" *({QUOTED.pattern}(?= *(?:{glue}|$))|[^{glue}]*) *(?:{glue}|$)"
    cells = [cell for cell, _ in re.findall(pattern, line.strip())][:-1]
    # The label may hold the separator: it runs from the last of the times to any final fraction.
    numbers = [is_number(unquoted(cell)) for cell in cells]
    first = next((n for n in range(2, len(cells)) if all(numbers[n - 2 : n]) > numbers[n]), None)
    if first is not None and not (has_audio_suffix(cells[0]) and first > 3):
        last = len(cells) - bool(FRACTION.fullmatch(cells[-1]))
        if last > first + 1:
            cells[first:last] = [_joined(line, cells[first:last], glue)]
    return [unquoted(cell.strip()) for cell in cells]


def _joined(line: str, pieces: Sequence[str], glue: str) -> str:
    """The pieces with the line's own spacing."""
    found = re.search(f" *{glue} *".join(map(re.escape, pieces)), line)
    return (found[0] if found else glue.join(pieces)).rstrip(", ")


def _layout(reading: Reading, columns: Sequence[Sequence[str]]) -> dict[str, int]:
    """Each role's column. `n` stands for a column of numbers, `t` of text and `-` for a blank."""
    top = [column[:SAMPLE] for column in columns]
    shape = "".join(map(_kind, top))
    if not top[0]:
        return {"onset": 0, "offset": 1}
    first = [column[0] for column in top]
    is_header = first[1] and not (has_audio_suffix(first[0]) or any(map(is_number, first)))
    if is_header and any(map(is_number, (cell for column in top for cell in column))):
        raise UserError(
            f"{reading.path} has no column 'onset' in its header ({a_few(map(repr, first), 12)}): "
            "name the columns, as in --columns filename=NAME onset=NAME offset=NAME label=NAME"
        )
    precise = [all(map(NANOSECONDS.fullmatch, column)) for column in top]
    if precise[0] and not precise[1] and (shape in ("nt-", "n--") or precise[2]):
        return _sonic_visualiser(shape)
    found = re.fullmatch(r"([t-]*)(n{2,})(.*)", shape)
    if not found:
        _refuse(reading, top, shape)
        return {"onset": 0, "offset": 1, "label": 2}  # So that each faulty row is named.
    onset, count = len(found[1]), len(found[2])
    roles = {"onset": onset, "offset": onset + 1, "label": onset + 2}
    after, step = onset + count, count // 3
    is_elan = count in (3, 6) and _are_lengths(top, onset, step)  # In one notation, or two.
    if is_elan:
        roles |= {"offset": onset + step, "duration": onset + 2 * step, "label": after}
    elif count == 4 and not onset and precise[0]:  # A box: two times and two frequencies.
        roles["label"] = after
    elif count > 2 and (found[3].startswith("t") or not all(map(_is_code, top[onset + 2]))):
        raise UserError(_unclear(reading, len(columns)))
    if onset and (has_audio_suffix(top[0][-1]) or (onset == 1 and len(top) > 3)):
        roles["filename"] = 0
    elif onset == 1:
        roles["label"] = 0
    elif onset and shape[1] != "-" and not is_elan:  # File and scene, or tier and speaker?
        raise UserError(_unclear(reading, len(columns)))
    following = roles["label"] + 1
    is_numeric = following > onset + 2 and shape[following : following + 1] == "n"
    if is_numeric and all(not cell or 0 <= _number(cell) <= 1 for cell in top[following]):
        roles["confidence"] = following
    return {role: place for role, place in roles.items() if place < len(top)}


def _sonic_visualiser(shape: str) -> dict[str, int]:
    """Regions are time, value, duration and label; instants are time and label."""
    if shape[1] != "n":
        return {"onset": 0, "offset": 0, "label": 1}
    return {"onset": 0, "duration": 2} | ({"label": 3} if len(shape) > 3 else {})


def _kind(cells: Sequence[str]) -> str:
    """What most cells are, so that one faulty row does not change the layout."""
    counts = Counter(map(is_number, filter(None, cells)))
    return "-" if not counts else "n" if counts[True] > counts[False] else "t"


def _is_code(cell: str) -> bool:
    """Whether the cell can be a class: a whole number can, and a fraction cannot."""
    return cell.isdecimal() or not is_number(cell)


def _number(cell: str) -> float:
    with suppress(ValueError):
        return parse_seconds(cell)
    return -1.0


def _are_lengths(top: Sequence[Sequence[str]], onset: int, step: int) -> bool:
    """Whether the times are begin, end and their difference, with the label still to come."""
    begins, ends, lengths = (map(_number, top[onset + n * step]) for n in range(3))
    is_last = len(top) == onset + 3 * step and all(map(_is_code, top[-1]))
    return not is_last and all(
        abs(end - begin - length) < 0.002
        for begin, end, length in zip(begins, ends, lengths, strict=True)
    )


def _refuse(reading: Reading, top: Sequence[Sequence[str]], shape: str) -> None:
    """Unless the list is a track with faulty rows."""
    if shape[0] == "n" or any(is_number(a) and is_number(b) for a, b in zip(*top[:2], strict=True)):
        return
    if shape[1] == "n" and len(top) == 3:
        return
    if "n" in shape or (shape[1] == "t" and has_audio_suffix(top[0][-1])):
        raise UserError(_unclear(reading, len(top)))
    raise NotLabelsError(f"{reading.path} has no header, and no rows of onset, offset and label")


def _unclear(reading: Reading, count: int) -> str:
    return (
        f"{reading.path} has no header, and its {count} columns fit no known layout: "
        "number them, as in --columns onset=1 offset=2 label=4, or add a header"
    )
