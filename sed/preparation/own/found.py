"""What the search for labels found, and what it could not use."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sed.errors import UserError
from sed.events import event_table
from sed.formats.labels.model import SPANS, Labels, Span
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
class Said:
    """What the label files say of one recording. A tag counts as an event of no length.

    complete: a file labels all that was listened to, and does not only judge some spans.
    labelled, approved: the events of such files, and those of verdicts.
    covers: the only classes that such labels speak of, or None for all.
    spans: by their field in `Labels`.
    """

    timed: bool
    complete: bool = False
    labelled: list[Span] = field(default_factory=list)
    approved: list[Span] = field(default_factory=list)
    covers: set[str] | None = None
    spans: dict[str, list[Span]] = field(default_factory=lambda: defaultdict(list))

    @property
    def events(self) -> list[Span]:
        return self.labelled + self.approved

    def limit_to(self, classes: set[str]) -> None:
        """The events of other classes stay true, and say nothing of the rest of the recording."""
        self.covers = self.covers or classes  # A table's own word counts for more.
        strays = [span for span in self.labelled if span.event_label not in self.covers]
        self.spans["accepted"] += (
            span if self.timed else span._replace(offset=math.inf) for span in strays
        )


@dataclass
class Found:
    """The labels of each audio file, and the names that match none, by the file that has them."""

    said: dict[Path, Said] = field(default_factory=dict)
    ranges: dict[Path, list[Span]] = field(default_factory=lambda: defaultdict(list))
    limited: set[Path] = field(default_factory=set)  # Audio that is known only in its ranges.
    judged: set[Path] = field(default_factory=set)  # Audio that a table of verdicts names.
    gone: dict[Path, list[str]] = field(default_factory=lambda: defaultdict(list))
    covers: dict[Path, list[Path]] = field(default_factory=lambda: defaultdict(list))
    orphans: list[Path] = field(default_factory=list)  # Tracks whose audio is gone.
    faulty: set[Path] = field(default_factory=set)  # Audio whose label file has a fault.
    unread: list[Unread] = field(default_factory=list)
    others: dict[Path, str] = field(default_factory=dict)  # Files with no sign of labels, and why.

    def __contains__(self, audio: Path) -> bool:
        return audio in self.said or audio in self.faulty

    def classes(self) -> set[str]:
        """Those that are present somewhere."""
        return {span.event_label for said in self.said.values() for span in said.events}

    def labels(self, ids: Mapping[Path, str], timed: bool) -> Labels:
        """Of these recordings, under their ids."""
        said = {name: self.said[path] for path, name in ids.items()}
        spans: dict[str, Any] = {
            kind: tuple(
                span._replace(filename=name)
                for path, name in ids.items()
                for span in (said[name].spans | {"annotated": self.ranges[path]}).get(kind, ())
            )
            for kind in SPANS
        }
        heard = [(name, span) for name, own in said.items() for span in own.events]
        rows = ((name, *span[1:4], span.confidence) for name, span in heard)
        tags = {n: tuple(sorted({s.event_label for s in own.events})) for n, own in said.items()}
        return Labels(
            tuple(said),
            event_table(rows, confidence=True) if timed else None,
            None if timed else tags,
            tuple(span.place for _, span in heard) if timed else (),
            partial=tuple(
                n for path, n in ids.items() if path in self.limited or not said[n].complete
            ),
            covers={name: tuple(own.covers) for name, own in said.items() if own.covers},
            soft=True,
            **spans,
        )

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
