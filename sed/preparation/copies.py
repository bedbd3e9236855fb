"""Finding the same recording under two names."""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path

from sed.errors import UserError
from sed.formats.audio import AudioSource, probe_audio, stream_audio
from sed.formats.datadir import DataFolder
from sed.formats.files import file_digest

log = logging.getLogger(__name__)
MOST_COPIES = 4  # More in one set are a filler, such as a recorder's test tone.


def find_originals(folders: Sequence[DataFolder]) -> dict[AudioSource, AudioSource]:
    """Map each source to the first with the same bytes. Silence and fillers are no copies."""
    originals = {source: source for folder in folders for source in folder.audio.values()}
    files = [source for source in originals if source.key is None and source.path.is_file()]
    homes = {source: folder.path for folder in folders for source in folder.audio.values()}
    for lookalikes in _groups(files, _glance):
        for copies in _groups(lookalikes, file_digest):
            if max(Counter(homes[copy] for copy in copies).values()) > MOST_COPIES:
                log.warning("%d files have the same bytes as %s", len(copies) - 1, copies[0])
            elif _has_sound(copies[0]):
                originals.update(dict.fromkeys(copies, copies[0]))
    return originals


def _groups(
    sources: Iterable[AudioSource], key: Callable[[Path], Hashable]
) -> list[list[AudioSource]]:
    groups = defaultdict(list)
    for source in sources:
        groups[key(source.path)].append(source)
    return [group for group in groups.values() if len(group) > 1]


def _glance(path: Path) -> tuple[int, bytes]:
    """Enough to tell nearly all files apart without reading them."""
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(size // 2)
        return size, file.read(128)


def _has_sound(source: AudioSource) -> bool:
    try:
        return any(block.any() for block in stream_audio(source, probe_audio(source).sample_rate))
    except UserError:  # Damage is reported where the audio is probed or dumped.
        return False
