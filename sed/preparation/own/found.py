"""What the search for labels found, and what it could not use."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sed.errors import UserError
from sed.formats.labels.model import Span
from sed.formats.labels.names import name_parts, recording_name
from sed.formats.tables import column_key
from sed.formats.text import read_text

EVERY = "*"  # Stands for any stem.


@dataclass(frozen=True)
class Unread:
    """A file that was not taken for labels, and the recordings that it may label all the same.

    These are `recordings`, and those `below` a folder: those with one of the `stems`, or all
    where there are none.
    """

    reason: str
    recordings: Sequence[Path] = ()
    below: Path | None = None
    stems: Callable[[], Collection[str]] = set


@dataclass
class Found:
    """The labels of each audio file, and the names that match none, by the file that has them."""

    events: dict[Path, list[Span]] = field(default_factory=dict)
    tags: dict[Path, set[str]] = field(default_factory=dict)
    gone: dict[Path, list[str]] = field(default_factory=lambda: defaultdict(list))
    covers: dict[Path, list[Path]] = field(default_factory=lambda: defaultdict(list))
    orphans: list[Path] = field(default_factory=list)  # Tracks whose audio is gone.
    faulty: set[Path] = field(default_factory=set)  # Audio whose label file has a fault.
    unread: list[Unread] = field(default_factory=list)
    others: dict[Path, str] = field(default_factory=dict)  # Files with no sign of labels, and why.

    def __contains__(self, audio: Path) -> bool:
        return audio in self.events or audio in self.tags or audio in self.faulty

    def suspects(self, bare: Sequence[Path]) -> dict[Path, str]:
        """Those of these recordings that an unread file may label, with why it is unread."""
        named: dict[Path, str] = {}
        below: dict[tuple[Path, str], str] = {}
        for one in reversed(self.unread if bare else []):
            named |= dict.fromkeys(one.recordings, one.reason)
            if one.below:
                stems = [*one.stems()] or [EVERY]
                below |= {(one.below, stem): one.reason for stem in stems}
        suspects = {}
        for path in bare:
            keys = ((one, stem) for stem in (column_key(path.stem), EVERY) for one in path.parents)
            if reason := named.get(path) or next(filter(None, map(below.get, keys)), None):
                suspects[path] = reason
        return suspects


def stems_like(file: Path) -> set[str]:
    """What a misnamed label file may be meant for: its name, and how that starts and ends."""
    name = column_key(recording_name(file))
    cuts = (cut for cut in range(1, len(name)) if not name[cut - 1 : cut + 1].isdecimal())
    return {name, *(end for cut in cuts for end in (name[:cut], name[cut:]))}


def stems_in(file: Path) -> set[str]:
    """Every word and cell of a file, as the stem of a recording. A workbook gives none."""
    try:
        cells = set(re.split(r"[\t\n;,|\"<>=]", read_text(file)))
    except UserError:
        return set()
    words = cells.union(*(cell.split() for cell in cells))
    return {column_key(name_parts(word)[-1]) for word in words} | stems_like(file)
