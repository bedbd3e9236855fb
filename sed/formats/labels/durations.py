"""Tables of the recordings' durations."""

from pathlib import Path

from sed.errors import UserError
from sed.formats.labels.sheet import DURATION, FILE, TOTALS, require_column
from sed.formats.numbers import decimal_mark, parse_seconds
from sed.formats.tables import column_key, read_cells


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
