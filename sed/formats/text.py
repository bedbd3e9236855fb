"""People's text files, and what readers do with the faults that they find there."""

import csv
import io
import re
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from pathlib import Path

from sed.errors import UserError

MAX_BYTES = 1 << 30
FORMULA = re.compile(r"=|[-+@].*[(|]")
UNDECODED = re.compile("[\udc80-\udcff]")

# A reader passes each fault to a `Report` and, if that returns, goes on without the faulty row.
Report = Callable[[str], None]


def refuse(fault: str) -> None:
    """The `Report` that stops at the first fault."""
    raise UserError(fault)


def refuse_all(faults: list[str], most: int = 50) -> None:
    """Stop, if there are faults, with a line for each."""
    if len(faults) == 1:
        raise UserError(faults[0])
    if faults:
        rest = [f"and {len(faults) - most} more"] if len(faults) > most else []
        raise UserError("\n  ".join([f"{len(faults)} faults:", *faults[:most], *rest]))


def a_few(names: Iterable[object], most: int = 3) -> str:
    """The first names of a list, for a message."""
    shown = [str(name) for name in islice(names, most + 1)]
    return ", ".join(shown[:most]) + (", …" if len(shown) > most else "")


def check_readable(path: Path) -> None:
    if path.is_dir():
        raise UserError(f"{path} is a folder: name one file")
    if not path.exists():
        raise UserError(f"{path}: no such file")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_BYTES >> 30} GiB: split it")


def read_text(path: Path, encoding: str | None = None) -> str:
    """The text of a file in UTF-8, marked UTF-16 or else `encoding`, with every line ending as LF.

    Code pages cannot be told apart, so without `encoding` other bytes stay undecoded. They do no
    harm in a note; `check_decoded` refuses them in a name.
    """
    check_readable(path)
    content = path.read_bytes()
    unicode = "utf-16" if content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = content.decode(unicode, "surrogateescape")
        if encoding and not content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
            named = content.decode(encoding, "surrogateescape")
            # Bytes may be valid in both. The wrong one makes more characters of them.
            text = named if UNDECODED.search(text) or len(named) <= len(text) else text
    except UnicodeError as error:
        raise UserError(f"{path} is not text ({error}): save it as UTF-8") from error
    if "\0" in text:
        raise UserError(f"{path} is not text in a known encoding: save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def check_decoded(name: str) -> None:
    if UNDECODED.search(name):
        raise ValueError(
            f"{name.encode(errors='surrogateescape')!r} is not UTF-8; retype it, save the file as "
            "UTF-8, or name the whole file's encoding, as in --encoding cp1252 (Western Windows)"
        )


def refuse_undecoded(place: str, names: Iterable[str]) -> None:
    """Where names fail to match, their encoding may be why."""
    try:
        for name in names:
            check_decoded(name)
    except ValueError as error:
        raise UserError(f"{place}: {error}") from error


def numbered_lines(text: str) -> list[tuple[int, str]]:
    """The lines that are not blank, each with its number."""
    return [(number, line) for number, line in enumerate(text.split("\n"), start=1) if line.strip()]


def table_text(rows: Iterable[Sequence[object]], separator: str = "\t") -> str:
    """Rows as the text that `read_table` reads back unchanged."""
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
    return text.getvalue()


def guarded(cell: str) -> str:
    """A spreadsheet would run a cell that looks like a formula."""
    return f"'{cell}" if FORMULA.match(cell) else cell
