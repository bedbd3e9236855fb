"""Which names mean the same class: as users type them, or through a class map."""

from __future__ import annotations

import difflib
import logging
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING

from sed.errors import UserError
from sed.formats.text import a_few, refuse_undecoded

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger(__name__)
MOST_SHOWN = 12


@dataclass(frozen=True)
class ClassMap:
    detected: dict[str, str]
    """The user's class for each of the model's that is used."""
    labels: dict[str, str]
    """The same for each class of the labels. Several of those may be one."""
    classes: list[str]
    """The user's classes that the map names, even if nothing was detected for them."""

    def apply(self, detections: pd.DataFrame) -> pd.DataFrame:
        """Under the user's names. A sound that several classes report counts once."""
        return _renamed(detections, self.detected)

    def apply_to_labels(self, events: pd.DataFrame) -> pd.DataFrame:
        return _renamed(events, self.labels)


def _renamed(events: pd.DataFrame, names: dict[str, str]) -> pd.DataFrame:
    from sed.events import merge_touching

    renamed = events["event_label"].astype(str).map(names)
    events = events.assign(event_label=renamed.astype(str))[renamed.notna()]
    return merge_touching(events) if len(set(names.values())) < len(names) else events


def read_class_map(
    path: Path | None,
    classes: Sequence[str],
    labels: Collection[str] = (),
    encoding: str | None = None,
    *,
    complete: bool = False,
) -> ClassMap:
    """Match a model's `classes` to the user's, by the table at `path` and then by their names.

    With a table, a class is left out unless it has a row, or is named as one of the user's. If
    `classes` are `complete`, and not only those that were detected, a mistyped row is refused.
    """
    rows = _read_rows(path, classes, labels, encoding) if path else []
    names = _resulting_names(rows, path)
    detected, merged, unmatched = {}, {label: names.get(label, label) for label in labels}, {}
    for source, name in ((source, names[target]) for source, target in rows):
        if source in classes:
            detected[source] = name
        elif label := find_class(source, labels):
            merged[label] = name
        else:
            unmatched[source] = name
    by_name = set()
    for name in sorted([*names.values(), *merged.values()], key=lambda name: name not in classes):
        alike = name not in detected.values() and find_class(name, classes)
        if alike and alike not in detected:
            detected[alike] = name
            by_name.add(name)
    # Such a row is for labels, or the detections have the user's names already.
    idle = [source for source, name in unmatched.items() if complete or name not in by_name]
    for source in idle:
        if complete and unmatched[source] not in by_name:
            raise UserError(f"{path}, first column: {_no_such_class(source, classes)}")
    if idle:
        log.warning("warning: rows of %s that match no class here: %s", path, a_few(idle, 10))
    if not path:
        detected = {label: detected.get(label, label) for label in classes}
    elif others := [label for label in classes if label not in detected]:
        log.info("%s leaves out %d classes: %s", path, len(others), a_few(others, 5))
    return ClassMap(detected, merged, list(dict.fromkeys([*names.values(), *detected.values()])))


def _read_rows(
    path: Path, classes: Sequence[str], labels: Collection[str], encoding: str | None
) -> list[tuple[str, str]]:
    """The model's class and the user's, each in one spelling. The header may be absent."""
    from sed.formats.labels import class_name  # They import pandas, which `detect` seldom needs.
    from sed.formats.tables import read_cells

    cells = read_cells(path, frozenset(), encoding=encoding)
    if len(cells.columns) < 2:
        raise UserError(f"{path} needs two columns: the model's class, and then yours")
    (first, theirs), (second, ours), *_ = cells.columns.items()
    body = list(zip((f"{path}, row {row}" for row in cells.rows), theirs, ours, strict=True))
    if any(find_class(cell, known) for cell in (first, second) for known in (classes, labels)):
        body.insert(0, (str(path), first, second))
    rows, sources, targets = [], dict.fromkeys(classes), dict.fromkeys(labels)
    for place, *row in body:
        refuse_undecoded(place, row)
        source, target = map(class_name, row)
        if target and not source:
            raise UserError(f"{place}: name the model's class that stands for {target!r}")
        if target:
            sources[source := find_class(source, sources) or source] = None
            targets[target := find_class(target, targets) or target] = None
            rows.append((source, target))
    if not rows:
        raise UserError(f"{path} maps no class: under its header, give the model's class and yours")
    return rows


def _resulting_names(rows: Sequence[tuple[str, str]], path: Path | None) -> dict[str, str]:
    """The user's classes keep their names, but those that share one of the model's take its."""
    targets: dict[str, set[str]] = {}
    first: dict[str, str] = {}
    for source, target in rows:
        targets.setdefault(source, set()).add(target)
        first.setdefault(target, source)
    for source, target in rows:
        if targets[source] != targets[first[target]]:
            raise UserError(
                f"{path}: {first[target]!r} and {source!r} share {target!r}, but not all of their "
                "classes: give them the same ones, or one row each"
            )
    return {target: one if len(targets[one]) > 1 else target for target, one in first.items()}


def find_class(name: str, classes: Collection[str]) -> str | None:
    """The class of that name, or else the only one that differs just in case, spaces or `_`."""
    if name in classes:
        return name
    wanted = _loosely(name)
    alike = [label for label in classes if _loosely(label) == wanted]
    return alike[0] if len(alike) == 1 else None


def match_classes(
    names: Iterable[str] | Mapping[str, int], known: Collection[str] = ()
) -> dict[str, str]:
    """Each name's class: the one of `known` that it means, or else its commonest spelling.

    `names` may say how often each is used. Those that differ only in letter case are one class.
    """
    counts, usual = Counter(names), dict[str, str]()
    for name in sorted(counts, key=lambda name: (-counts[name], name.swapcase())):
        usual.setdefault(name.casefold(), name)
    return {name: find_class(name, known) or usual[name.casefold()] for name in counts}


def named_class(name: str, classes: Collection[str]) -> str:
    if not (label := find_class(name, classes)):
        raise UserError(_no_such_class(name, classes))
    return label


def _no_such_class(name: str, classes: Collection[str]) -> str:
    if len(classes) <= MOST_SHOWN:
        return f"the model has no class {name!r}; the classes are {list(classes)}"
    wanted, labels = _loosely(name), {_loosely(label): label for label in classes}
    holding = sorted((key for key in labels if f" {wanted}" in f" {key}"), key=len)
    near = list(dict.fromkeys([*holding, *difflib.get_close_matches(wanted, labels)]))
    hint = f": did you mean {' or '.join(repr(labels[key]) for key in near[:4])}?" if near else ""
    return f"the model has no class {name!r}{hint} (`detect --list_classes` shows all)"


def named_classes(entries: Iterable[str], classes: Sequence[str]) -> list[str]:
    """An entry is a name, or several between commas. Names may hold commas: the longest wins."""
    found, longest = [], 1 + max(label.count(",") for label in classes)
    for entry in entries:
        pieces = entry.split(",")
        while pieces:
            counts = range(min(longest, len(pieces)), 1, -1)
            count = next((n for n in counts if find_class(",".join(pieces[:n]), classes)), 1)
            name, pieces = ",".join(pieces[:count]), pieces[count:]
            if name.strip():
                found.append(named_class(name, classes))
    if not found:
        raise UserError("no class is named: name one or more, or leave `classes` out for all")
    return list(dict.fromkeys(found))


@lru_cache(4096)
def _loosely(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").replace(",", ", ").split())
