"""A table of two columns, which gives the user's class for each of some of a model's."""

from collections.abc import Collection
from pathlib import Path

from sed.errors import UserError
from sed.formats.labels import class_name
from sed.formats.tables import column_key, read_cells
from sed.formats.text import refuse_undecoded


def read_class_map(
    path: Path, encoding: str | None = None, classes: Collection[str] = ()
) -> dict[str, str]:
    """From the model's class to the user's. A row without the second is passed over.

    The first row is a header, unless it begins with one of the model's `classes`.
    """
    cells = read_cells(path, frozenset(), encoding=encoding)
    if len(cells.columns) < 2:
        raise UserError(f"{path} needs two columns: the model's class, and then yours")
    (first, theirs), (second, ours), *_ = cells.columns.items()
    rows = list(zip((f"{path}, row {row}" for row in cells.rows), theirs, ours, strict=True))
    if column_key(first) in map(column_key, classes):
        rows.insert(0, (str(path), first, second))
    found: dict[str, str] = {}
    for place, *names in rows:
        refuse_undecoded(place, names)
        source, target = map(class_name, names)
        if target and not source:
            raise UserError(f"{place}: name the model's class that stands for {target!r}")
        if target and found.setdefault(source, target) != target:
            raise UserError(
                f"{place}: {source!r} is {found[source]!r} already; give each of the model's "
                "classes one row, with its name in the first column"
            )
    if not found:
        raise UserError(f"{path} maps no class: under its header, give the model's class and yours")
    return found
