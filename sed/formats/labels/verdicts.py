"""Columns that say whether a row is right, known by their names or by unmistakable words."""

import re
from collections.abc import Sequence

from sed.formats.tables import column_key

# Right, wrong, not judged, or the class that the span holds in place of its own.
Verdict = bool | str | None
VERDICT = "verdict"
NEW_LABEL = ("new label", "new class", "corrected label", "correct label", "new species")
RELABEL = ("relabel", "relabeled", "relabelled")
APPROVING = re.compile(
    "valid|verif|verdict|correct|presen[tc]|accept|confirm|approv|review(?!er)|check|truepos|status"
    "|decision|^(is)?(keep|ok|tp|true|real|good|use|include|qc)$"
)
AWAITING = re.compile("(is)?(valid(ated)?|verified|correct|accept(ed)?|confirmed|approved)")
DISAPPROVING = re.compile("reject|falsepos|^fp$|absent|exclude|delete|discard|invalid|incorrect")
UNNAMED = re.compile(r"column\d+")  # In a list without a header.
RIGHT = ("present", "accept", "accepted", "correct", "valid", "confirmed", "tp", "pos", "positive")
WRONG = ("notpresent", "absent", "reject", "rejected", "incorrect", "invalid", "wrong", "fp", "neg")
JUDGEMENTS = dict.fromkeys((*RIGHT, "truepositive"), True) | dict.fromkeys(
    (*WRONG, *RELABEL, "negative", "falsepositive"), False
)
ANSWERS = dict.fromkeys(("yes", "y", "true", "t", "ok"), True) | dict.fromkeys(
    ("no", "n", "false", "f"), False
)
FLAGS = {"1": True, "1.0": True, "0": False, "0.0": False, "-1": False}


def read_verdicts(name: str, cells: Sequence[str], certain: bool) -> list[bool | None] | None:
    """Each row as accepted, rejected or undecided. None for a column that is no verdict."""
    key, meanings = column_key(name), dict(JUDGEMENTS)
    words = {cell: cell if cell in FLAGS else column_key(cell) for cell in set(cells)}
    named = True
    if DISAPPROVING.search(key):
        meanings |= {word: not yes for word, yes in (ANSWERS | FLAGS | {"x": True}).items()}
        meanings[""] = True
    elif certain or APPROVING.search(key):
        meanings |= ANSWERS | FLAGS
    else:
        meanings |= ANSWERS if UNNAMED.fullmatch(key) else {}
        named = False
    known = [word in meanings for cell, word in words.items() if cell]
    if certain or (any(known) and (named or all(known))):
        return [meanings.get(words[cell]) if words[cell] or not cell else None for cell in cells]
    return None
