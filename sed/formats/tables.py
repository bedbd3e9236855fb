"""The one reader of people's tables: TSV, CSV and Excel."""

import csv
import datetime
import io
import re
import unicodedata
import zipfile
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import pandas as pd

from sed.errors import UserError
from sed.formats.text import (
    MAX_BYTES,
    Report,
    check_readable,
    guarded,
    numbered_lines,
    read_text,
    refuse,
    table_text,
)

SEPARATORS = "\t;,| "
HEADER_WITHIN = 50  # rows
MAX_CELLS = 100_000_000
SHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
QUOTED = re.compile(r'"((?:[^"]|"")*)"')
Row = tuple[int, Sequence[str]]


@dataclass(frozen=True)
class Cells:
    """A table's stripped text by column, and each row's number in the file."""

    rows: Sequence[int]
    columns: dict[str, Sequence[str]]


def read_table(path: Path, expected: Collection[str] = (), report: Report = refuse) -> pd.DataFrame:
    """Read a table's cells as stripped text, indexed by their row numbers in the file.

    Columns keep their spelling: look them up with `find_column`, and read their cells with
    `sed.formats.numbers`.
    """
    cells = read_cells(Path(path), frozenset(map(column_key, expected)), report)
    return pd.DataFrame(cells.columns, cells.rows, dtype=object)


def read_cells(
    path: Path, keys: frozenset[str], report: Report = refuse, encoding: str | None = None
) -> Cells:
    """The header is the row near the top with most of the `keys`, or else the first with two cells.

    Empty rows and columns without a name are dropped.
    """
    if path.suffix.lower() in SHEETS:
        rows = _sheet_rows(path, keys)
    else:
        rows = _text_rows(path, read_text(path, encoding), keys)
    if not rows:
        raise UserError(f"{path} is empty: a table needs at least its header")
    start = _find_header(rows, keys)[1]
    header = rows[start][1]
    named = {name: place for place, name in enumerate(header) if name}
    if len(header) * len(rows) > MAX_CELLS:
        raise UserError(f"{path} is over the limit of {MAX_CELLS:,} cells: split it")
    if len(named) < len(header) - header.count(""):
        twice = next(name for place, name in enumerate(header) if name and named[name] != place)
        raise UserError(f"{path}, row {rows[start][0]}: two columns are named {twice!r}; keep one")
    body, width = {}, len(header)
    for number, cells in rows[start + 1 :]:
        if len(cells) > width and any(cells[width:]):
            report(
                f"{path}, row {number}: more cells than the header has; "
                "put quotes around a cell that holds the separator"
            )
        elif cells != header:  # Tables joined end to end repeat it.
            if len(cells) < width:
                cells = (*cells, *[""] * (width - len(cells)))
            if len(named) == width or any(cells[place] for place in named.values()):
                body[number] = cells
    columns = {name: [cells[place] for cells in body.values()] for name, place in named.items()}
    return Cells(list(body), dict(columns))


@lru_cache(4096)
def column_key(name: str) -> str:
    """A column's name without letter case, spacing or its unit: `Start Time (s)` is `starttime`."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    unit = r"[\s_(\[](?:in )?(s|secs?|seconds?|ss\.msec|[hms]+:[hms:.]+)[)\]]?$"
    return re.sub(r"[\W_]", "", re.sub(unit, "", plain))


def find_column(columns: Iterable[str], names: Iterable[str]) -> str | None:
    """A table's own spelling of the first of `names` that it has."""
    spelt = {column_key(column): column for column in reversed(list(columns))}
    return next((spelt[key] for key in map(column_key, names) if key in spelt), None)


def unquoted(cell: str) -> str:
    """A cell without the quotes that a spreadsheet put around it. Other quote marks are text."""
    return found[1].replace('""', '"').strip() if (found := QUOTED.fullmatch(cell)) else cell


def _find_header(rows: Sequence[Row], names: frozenset[str]) -> tuple[tuple[int, bool], int]:
    """How much the likeliest row looks like a header, and its place."""
    fits = [
        (len(names & {column_key(cell[:100]) for cell in cells}), sum(map(bool, cells)) > 1)
        for _, cells in rows[:HEADER_WITHIN]
    ] or [(0, False)]
    return max(fits), fits.index(max(fits))


def _text_rows(path: Path, text: str, names: frozenset[str]) -> list[Row]:
    separator = _separator(text, names)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows: list[Row] = []
    number = 1
    try:
        for cells in reader:
            if reader.line_num > number and any(
                cell.partition("\n")[2].count(separator) >= max(len(cells) - 1, 2) for cell in cells
            ):
                raise csv.Error("a quoted cell runs on into the next rows")
            # Tuples, which the garbage collector does not have to visit again and again.
            if any(stripped := tuple(map(str.strip, cells))):
                rows.append((number, stripped))
            number = reader.line_num + 1
    except csv.Error as error:
        if separator != "\t":
            raise UserError(f"{path}, row {number}: {error}; check its quotation marks") from error
        # Raven and most other programs that write tabs quote nothing: a ditto mark is text.
        lines = ((number, line.split("\t")) for number, line in numbered_lines(text))
        return [(number, [unquoted(cell.strip()) for cell in cells]) for number, cells in lines]
    return rows


def _separator(text: str, names: frozenset[str]) -> str:
    top = [line[:10_000] for line in text.lstrip().split("\n", HEADER_WITHIN)[:HEADER_WITHIN]]

    def fit(separator: str) -> tuple[int, bool]:
        # Where a line has another separator, its spaces are within the cells.
        lines = [line for line in top if separator != " " or not re.search("[\t;,|]", line)]
        rows = [(0, [cell.strip() for cell in line.split(separator)]) for line in lines]
        known, wide = _find_header(rows, names)[0]
        # One known name alone is a one-column table, whose cells may hold spaces and commas.
        return known, wide and (known != 1 or separator != " ")

    return max(SEPARATORS, key=fit)


def _sheet_rows(path: Path, names: frozenset[str]) -> list[Row]:
    import openpyxl  # Slow to import, and seldom needed.

    check_readable(path)
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise UserError(f"{path} unpacks to over {MAX_BYTES >> 30} GiB: split it")
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
        sheets: dict[str, list[Row]] = {}
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some writers state the size wrongly.
            texts = ([_cell_text(cell) for cell in row] for row in sheet.values)
            sheets[sheet.title] = [row for row in enumerate(texts, start=1) if any(row[1])]
    except (zipfile.BadZipFile, KeyError, OSError, SyntaxError, ValueError) as error:
        raise UserError(f"{path} is not an .xlsx workbook: save it as .xlsx or CSV") from error
    fits = {title: _find_header(rows, names)[0] for title, rows in sheets.items() if rows}
    best = [title for title, fit in fits.items() if fit == max(fits.values())]
    if len(best) > 1:
        raise UserError(f"{path} has tables on sheets {' and '.join(best)}: save each on its own")
    return sheets[best[0]] if best else []


def _cell_text(value: object) -> str:
    if isinstance(value, datetime.timedelta):
        return str(value.total_seconds())
    return "" if value is None else str(value).strip()


def guarded_text(table: pd.DataFrame, separator: str = "\t") -> str:
    """The table's text, with nothing in it that a spreadsheet would run as a formula."""
    rows = [table.columns, *table.astype(object).where(table.notna(), "").to_numpy()]
    return table_text(([guarded(str(cell)) for cell in row] for row in rows), separator)
