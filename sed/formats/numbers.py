"""Numbers and times as people and spreadsheets write them."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress

PLAIN = re.compile(r"[0-9]{1,20}(?:\.[0-9]*)?")
CLOCK = re.compile(r"(?:(\d+):)?(\d+):([0-5]?\d(?:[.,]\d+)?)")
UNIT = re.compile(r"(?<=\d)\s?(s|secs?|seconds?)$")
GROUPED = re.compile(r"[-+]?\d{1,3}(?:([,.' \u2019])\d{3})(?:\1\d{3})*(?!\1)([.,]\d+)?")
MAYBE_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")


def decimal_mark(cells: Iterable[str]) -> str:
    """The mark that most of a table's numbers use."""
    if "," not in "".join(cells := list(cells)):
        return "."
    marks = Counter(
        "," if cell.rfind(",") > cell.rfind(".") else "." * ("." in cell) for cell in cells
    )
    return "," if marks[","] > marks["."] else "."


def plain_numbers(cells: Sequence[str]) -> list[float | None]:
    """A long column at once, where it is as programs write it. None marks a cell left to parse."""
    if re.fullmatch(r"[0-9.]*", "".join(cells)):
        with suppress(ValueError):
            return [float(cell) if 0 < len(cell) < 30 else None for cell in cells]
    return [None] * len(cells)


def is_number(cell: str) -> bool:
    """Whether the cell is a number or a time."""
    try:
        parse_seconds(cell.removesuffix("%"))
    except ValueError:
        return False
    return True


def parse_number(cell: str, mark: str | None = None) -> float:
    """Read `1.5`, `1,5`, `1,234.5` or `85%`. The ValueError says what is wrong.

    Given the table's decimal `mark`, `1,234` among `1.5`s is refused, not guessed.
    """
    if mark != "," and PLAIN.fullmatch(cell):
        return float(cell)
    text = unicodedata.normalize("NFKC", cell).strip().replace("−", "-")
    if text.endswith("%"):
        return parse_number(text[:-1], mark) / 100
    if found := MAYBE_THOUSANDS.fullmatch(text):
        if mark and found[1] != mark:
            raise ValueError(f"{cell!r} may be thousands or a fraction: use one decimal mark")
    elif (found := GROUPED.fullmatch(text)) and (found[2] or found[1] not in ".,"):
        text = text.replace(found[1], "")
    try:
        number = float(text.replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number) or "_" in text:
        raise ValueError(f"{cell!r} is not a number; type a plain one")
    return number


def parse_seconds(cell: str, mark: str | None = None) -> float:
    """Read seconds, `m:ss` or `h:mm:ss`, with or without a fraction."""
    if mark != "," and PLAIN.fullmatch(cell):
        return float(cell)
    if ":" in cell and (clock := CLOCK.fullmatch(cell.strip())):
        hours, minutes, seconds = clock.groups("0")
        return round(3600 * int(hours) + 60 * int(minutes) + float(seconds.replace(",", ".")), 9)
    if not cell or "%" in cell or ":" in cell:
        raise ValueError(f"{cell!r} is not a time in seconds or h:mm:ss")
    return parse_number(UNIT.sub("", cell), mark)
