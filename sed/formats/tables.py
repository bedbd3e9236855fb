"""The one reader of people's tables: TSV, CSV and Excel."""

import csv
import datetime
import io
import re
import unicodedata
import zipfile
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import pandas as pd

from sed.errors import UserError
from sed.formats.text import MAX_BYTES, Report, check_readable, read_text, refuse

SEPARATORS = "\t;,| "
HEADER_WITHIN = 50  # rows
MAX_CELLS = 100_000_000
Row = tuple[int, list[str]]


def read_table(path: Path, expected: Collection[str] = (), report: Report = refuse) -> pd.DataFrame:
    """Read a table's cells as stripped text, indexed by their row numbers in the file.

    The header is the row near the top with most of the `expected` names, or else the first with
    two cells. Columns keep their spelling: look them up with `find_column`, and read their cells
    with `sed.formats.numbers`. Empty rows and columns without a name are dropped.
    """
    path, names = Path(path), {column_key(name) for name in expected}
    is_excel = path.suffix.lower() in (".xlsx", ".xlsm", ".xls", ".ods")
    rows = _sheet_rows(path, names) if is_excel else _text_rows(path, names)
    if not rows:
        raise UserError(f"{path} is empty: a table needs at least its header")
    start = _find_header(rows, names)[1]
    header = rows[start][1]
    named = {name: place for place, name in enumerate(header) if name}
    if len(header) * len(rows) > MAX_CELLS:
        raise UserError(f"{path} is over the limit of {MAX_CELLS:,} cells: split it")
    if len(named) < len(header) - header.count(""):
        twice = next(name for place, name in enumerate(header) if name and named[name] != place)
        raise UserError(f"{path}, row {rows[start][0]}: two columns are named {twice!r}; keep one")
    body = {}
    for number, cells in rows[start + 1 :]:
        if any(cells[len(header) :]):
            report(
                f"{path}, row {number}: more cells than the header has; "
                "put quotes around a cell that holds the separator"
            )
        elif cells != header:  # Tables joined end to end repeat it.
            cells += [""] * (len(header) - len(cells))
            if any(kept := [cells[place] for place in named.values()]):
                body[number] = kept
    return pd.DataFrame(list(body.values()), list(body), list(named), dtype=object)


def column_key(name: str) -> str:
    """A column's name without letter case, spacing or its unit: `Start Time (s)` is `starttime`."""
    plain = unicodedata.normalize("NFKC", name).casefold()
    bare = re.sub(r"[\s_(\[](?:in )?(s|secs?|seconds?|[hms]+:[hms:.]+)[)\]]?$", "", plain)
    return re.sub(r"[\W_]", "", bare)


def find_column(table: pd.DataFrame, names: Iterable[str]) -> str | None:
    """The table's own spelling of the first of `names` that it has."""
    columns = {column_key(column): column for column in reversed(table.columns)}
    return next((columns[key] for key in map(column_key, names) if key in columns), None)


def table_text(rows: Iterable[Sequence[object]], separator: str = "\t") -> str:
    """Rows as the text that `read_table` reads back unchanged."""
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
    return text.getvalue()


def _find_header(rows: Sequence[Row], names: set[str]) -> tuple[tuple[int, bool], int]:
    """How much the likeliest row looks like a header, and its place."""
    fits = [
        (len(names & {column_key(cell[:100]) for cell in cells}), sum(map(bool, cells)) > 1)
        for _, cells in rows[:HEADER_WITHIN]
    ] or [(0, False)]
    return max(fits), fits.index(max(fits))


def _text_rows(path: Path, names: set[str]) -> list[Row]:
    text = read_text(path)
    top = [line[:10_000] for line in text.lstrip().split("\n", HEADER_WITHIN)[:HEADER_WITHIN]]

    def fit(separator: str) -> tuple[int, bool]:
        rows = [(0, [cell.strip() for cell in line.split(separator)]) for line in top]
        known, wide = _find_header(rows, names)[0]
        # One known name is a one-column table, whose cells may hold spaces and commas.
        return known, wide and known != 1

    separator = max(SEPARATORS, key=fit)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    rows, number = [], 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                rows.append((number, cells))
            number = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, row {number}: {error}; check its quotation marks") from error
    return rows


def _sheet_rows(path: Path, names: set[str]) -> list[Row]:
    import openpyxl  # Slow to import, and seldom needed.

    check_readable(path)
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise UserError(f"{path} unpacks to over {MAX_BYTES >> 30} GiB: split it")
        book = openpyxl.load_workbook(io.BytesIO(path.read_bytes()), read_only=True, data_only=True)
        sheets = {}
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
