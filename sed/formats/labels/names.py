"""Names of recordings, as label files and their own names write them."""

import re
import unicodedata
from functools import lru_cache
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


@lru_cache(1 << 16)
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
    return bool(re.match(r"[/\\]|\w+:[/\\]", name))
