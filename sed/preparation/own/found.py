"""What the search for labels found, and what it could not use."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from sed.formats.labels.model import Span
from sed.formats.labels.names import recording_name
from sed.formats.tables import column_key


@dataclass(frozen=True)
class Unread:
    """A file that was not taken for labels, and the recordings that it may label all the same.

    These are `recordings`, and those `below` a folder: all of them, or if the file is `misnamed`
    those with a name like its own.
    """

    file: Path
    reason: str
    recordings: Sequence[Path] = ()
    below: Path | None = None
    misnamed: bool = False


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

    def __contains__(self, audio: Path) -> bool:
        return audio in self.events or audio in self.tags or audio in self.faulty

    def suspects(self, bare: Sequence[Path]) -> dict[Path, str]:
        """Those of these recordings that an unread file may label, with why it is unread."""
        named: dict[Path, str] = {}
        below: dict[tuple[Path, str | None], str] = {}
        for one in reversed(self.unread):
            named |= dict.fromkeys(one.recordings, one.reason)
            if one.below:
                stems = _ends(column_key(recording_name(one.file))) if one.misnamed else [None]
                below |= {(one.below, stem): one.reason for stem in stems}
        suspects = {}
        for path in bare:
            keys = ((one, stem) for stem in (column_key(path.stem), None) for one in path.parents)
            if reason := named.get(path) or next(filter(None, map(below.get, keys)), None):
                suspects[path] = reason
        return suspects


def _ends(name: str) -> Iterator[str]:
    """The name, and how it starts and ends, without cutting a number in two."""
    yield name
    for cut in range(1, len(name)):
        if not re.fullmatch(r"\d\d", name[cut - 1 : cut + 1]):
            yield from (name[:cut], name[cut:])
