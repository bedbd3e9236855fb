"""People's text files, and what readers do with the faults that they find there."""

from collections.abc import Callable, Iterable
from itertools import islice
from pathlib import Path

import charset_normalizer

from sed.errors import UserError

MAX_BYTES = 1 << 30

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


def read_text(path: Path) -> str:
    """The text of a file in UTF-8, UTF-16 or Windows-1252, with every line ending as LF."""
    check_readable(path)
    readings = charset_normalizer.from_bytes(
        path.read_bytes(),
        cp_isolation=["utf_8", "utf_16", "cp1252"],
        threshold=100,  # Tables of codes and numbers are no sign of a wrong encoding.
        preemptive_behaviour=False,
    )
    # Nearly any bytes are Windows-1252, and its own ranking can put that above valid UTF-8.
    text = min(readings, key=lambda reading: reading.encoding == "cp1252", default=None)
    if text is None or "\0" in str(text):
        raise UserError(f"{path} is not text in a known encoding: save it as UTF-8")
    return str(text).replace("\r\n", "\n").replace("\r", "\n")


def read_lines(path: Path) -> list[tuple[int, str]]:
    """The lines that are not blank, each with its number."""
    lines = enumerate(read_text(path).split("\n"), start=1)
    return [(number, line) for number, line in lines if line.strip()]
