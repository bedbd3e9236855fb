"""Finding a model's classes by the names that users type."""

import difflib
from collections.abc import Collection, Iterable, Sequence

from sed.errors import UserError

MOST_SHOWN = 12


def find_class(name: str, classes: Collection[str]) -> str | None:
    """The class of that name, or else the only one that differs just in case, spaces or `_`."""
    if name in classes:
        return name
    wanted = _loosely(name)
    alike = [label for label in classes if _loosely(label) == wanted]
    return alike[0] if len(alike) == 1 else None


def named_class(name: str, classes: Collection[str]) -> str:
    if label := find_class(name, classes):
        return label
    if len(classes) <= MOST_SHOWN:
        raise UserError(f"the model has no class {name!r}; the classes are {list(classes)}")
    wanted, labels = _loosely(name), {_loosely(label): label for label in classes}
    holding = sorted((key for key in labels if f" {wanted}" in f" {key}"), key=len)
    near = list(dict.fromkeys([*holding, *difflib.get_close_matches(wanted, labels)]))
    hint = f": did you mean {' or '.join(repr(labels[key]) for key in near[:4])}?" if near else ""
    raise UserError(f"the model has no class {name!r}{hint} (`detect --list_classes` shows all)")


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


def _loosely(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").replace(",", ", ").split())
