"""Which names mean the same class."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping

from sed.formats.class_map import find_class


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
