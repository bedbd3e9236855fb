"""Names of recordings, as label files and their own names write them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from sed.formats.audio import AUDIO_SUFFIXES, printable

Parts = tuple[str, ...]
SLASH = re.compile(r"/|\\(?!x[89a-f][0-9a-f])")  # Not the one that spells a byte.
# What people and programs add to a recording's name when they name its label file.
ADDITION = re.compile(
    r"(\.Table\.\d+)?\.selections$|\.BirdNET\..*"
    r"|[ ._-](labels?|annotations?|audacity|raven|events|detections)$",
    re.IGNORECASE,
)


def has_audio_suffix(name: str) -> bool:
    return "." + name.rpartition(".")[2].lower() in AUDIO_SUFFIXES and "." in name


def name_parts(name: str) -> Parts:
    """Folders and stem, without regard to letter case, the kind of slash or an audio suffix."""
    # macOS spells accents in file names otherwise than people type them.
    plain = unicodedata.normalize("NFKC", printable(name)).casefold()
    plain = plain.rpartition(".")[0] if has_audio_suffix(plain) else plain
    return tuple(part for part in SLASH.split(plain) if part not in ("", ".")) or ("",)


def recording_name(label_file: Path) -> str:
    """`dawn` for `dawn.txt`, `dawn_labels.txt` or `dawn.Table.1.selections.txt`."""
    return printable(ADDITION.sub("", label_file.stem) or label_file.stem)


def is_absolute(name: str) -> bool:
    return bool(re.match(r"[/\\]|[A-Za-z]:[/\\]", name))


def match_names(names: Iterable[str], known: Collection[str]) -> dict[str, str]:
    """The one known name that each means, where they differ only in suffix or leading folders.

    A name that fits several is left out, and so are names that would share one.
    """
    names = list(names)
    exact = {name: name for name in names if name in known}
    if len(exact) == len(names):
        return exact
    whole, endings = defaultdict(list), defaultdict(list)
    for name in known:
        parts = name_parts(name)
        whole[parts].append(name)
        for start in range(len(parts)):
            endings[parts[start:]].append(name)

    def fits(name: str) -> list[str]:
        parts = name_parts(name)
        for start in range(len(parts)):
            ending = parts[start:]
            if whole.get(ending):
                return whole[ending]
            # Two full paths may differ at their roots, as on two computers.
            found = endings.get(ending)
            if found and (not start or (is_absolute(name) and is_absolute(found[0]))):
                return found
        return []

    loose = {
        name: found[0] for name in names if name not in exact and len(found := fits(name)) == 1
    }
    spellings = defaultdict(set)
    for name, meant in (exact | loose).items():
        spellings[meant].add((name_parts(name), Path(name).suffix.lower()))
    return exact | {name: meant for name, meant in loose.items() if len(spellings[meant]) == 1}
