"""Audio of any format, rate and length, as float32 mono at the rate asked for."""

import logging
import os
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sed.errors import UserError
from sed.formats.audio.readers import Hdf5, Lost, Reader, open_file
from sed.formats.audio.samples import ToMono
from sed.formats.text import a_few

log = logging.getLogger(__name__)
AUDIO_SUFFIXES = frozenset(
    {".wav", ".wave", ".w64", ".rf64", ".bwf", ".flac", ".ogg", ".oga", ".opus", ".mp3"}
    | {".aif", ".aiff", ".aifc", ".au", ".caf", ".sph", ".m4a", ".aac", ".wma", ".wv", ".amr"}
    | {".mp2", ".mpa", ".mpga", ".m4b", ".m4r", ".mka", ".weba", ".spx", ".snd", ".awb", ".3ga"}
    | {".ac3", ".eac3", ".dts", ".ape", ".tta", ".voc", ".adts"}
    | {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".3gp", ".3g2", ".wmv", ".asf", ".flv"}
    | {".mts", ".m2ts", ".m2t", ".ts", ".mpg", ".mpeg", ".vob", ".ogv", ".mxf", ".dv", ".f4v"}
)
# Where drives and file servers keep deleted files and thumbnails, under names without a dot.
SYSTEM_FOLDERS = frozenset(
    {"$recycle.bin", "recycler", "system volume information", "#recycle", "@recycle", "@eadir"}
    | {"#snapshot", "lost+found", "__macosx"}
)
LOWEST_RATE, HIGHEST_RATE = 50, 10_000_000


@dataclass(frozen=True)
class AudioSource:
    """An audio file, or with `key` an array in an HDF5 file, sampled at `hdf5_rate`.

    `channel` picks one channel, counted from 1. Without it the channels are mixed.
    """

    path: Path
    key: str | None = None
    hdf5_rate: int | None = None
    channel: int | None = None

    def __str__(self) -> str:
        return str(self.path) if self.key is None else f"{self.path}:{self.key}"


@dataclass(frozen=True)
class AudioInfo:
    duration: float
    sample_rate: int
    lost: tuple[tuple[float, float], ...] = ()
    """The stretches of damage that were read as silence. Only decoding finds them."""


def as_source(source: AudioSource | Path | str) -> AudioSource:
    return source if isinstance(source, AudioSource) else AudioSource(Path(source))


class Recording:
    """An audio source that has been opened, at its own rate."""

    def __init__(self, source: AudioSource | Path) -> None:
        self.source = source = as_source(source)
        path, key = source.path, source.key
        self.reader: Reader = open_file(path) if key is None else Hdf5(path, key, source.hdf5_rate)
        self.sample_rate = self.reader.rate
        if not LOWEST_RATE <= self.sample_rate <= HIGHEST_RATE:
            raise UserError(
                f"{source} says that it is sampled at {self.sample_rate} Hz, outside the limits "
                f"of {LOWEST_RATE} and {HIGHEST_RATE}: mend its header, or remove it"
            )
        self.columns = channel_columns(source.channel, self.reader.channels, source)
        self.lost: tuple[tuple[float, float], ...] = ()
        """The damage that `blocks` met."""

    @property
    def duration(self) -> float:
        if not self.reader.frames:
            raise self._empty()
        return self.reader.frames / self.sample_rate

    def blocks(self, start: float = 0.0, stop: float | None = None) -> Iterator[np.ndarray]:
        """Float32 [frames, channels], of a few seconds each. A fault may come after the first."""
        position = max(0, round(start * self.sample_rate))
        end = sys.maxsize if stop is None else round(stop * self.sample_rate)
        if position >= end:
            return
        lost: Lost = []
        with closing(self.reader.blocks(position, lost)) as blocks:
            for block in blocks:
                block = block[: end - position, self.columns]
                check_finite(block, position / self.sample_rate, self.sample_rate, self.source)
                yield block
                if (position := position + len(block)) == end:
                    break
        self.lost = tuple(one for one in lost if one[1] > start and one[0] * self.sample_rate < end)
        warn_of_damage(self.source, self.lost)
        if not position:
            raise self._empty()

    def _empty(self) -> UserError:
        return UserError(f"{self.source} is empty: it has no samples; copy it again, or remove it")


def warn_of_damage(source: AudioSource, lost: Sequence[tuple[float, float]]) -> None:
    if lost:
        log.warning(
            "warning: %s is damaged at %.2f s: %.3g s in all are read as silence",
            *(source, lost[0][0], sum(stop - start for start, stop in lost)),
        )


def channel_columns(channel: int | None, channels: int, name: object) -> slice:
    """Where a block [frames, channels] has `channel`, counted from 1; or all of them."""
    if channel is None:
        return slice(None)
    if not 1 <= channel <= channels:
        raise UserError(f"{name} has no channel {channel}: it has {channels}, counted from 1")
    return slice(channel - 1, channel)


def check_finite(block: np.ndarray, start: float, sample_rate: float, name: object) -> None:
    if not np.isfinite(block).all():
        second = start + np.isfinite(block).all(axis=1).argmin() / sample_rate
        raise UserError(f"{name} has NaN or infinite samples at {second:.2f} s: export it again")


def probe_audio(source: AudioSource | Path) -> AudioInfo:
    """The length of what is there. Damage that shows only in the samples is found on reading."""
    recording = Recording(source)
    return AudioInfo(recording.duration, recording.sample_rate)


def stream_audio(
    source: AudioSource | Path, sample_rate: int, start: float = 0.0, stop: float | None = None
) -> Iterator[np.ndarray]:
    """Yield blocks [samples] of a few seconds each. A fault may come after the first blocks."""
    recording = Recording(source)
    mono = ToMono(recording.sample_rate, sample_rate)
    yield from filter(len, mono.convert(recording.blocks(start, stop)))


def read_audio(
    source: AudioSource | Path, sample_rate: int, start: float = 0.0, stop: float | None = None
) -> np.ndarray:
    """The samples from `start` to `stop` seconds; fewer where the recording ends first."""
    blocks = stream_audio(source, sample_rate, start, stop)
    return np.concatenate([np.zeros(0, np.float32), *blocks])


def printable(name: str | Path) -> str:
    r"""A file's name as valid text: a byte that is not UTF-8 is spelt out, as in `caf\xe9.wav`."""
    return str(name).encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def find_audio(folder: Path) -> list[Path]:
    return find_files(folder, AUDIO_SUFFIXES)


def find_files(folder: Path, suffixes: Collection[str] | None = None) -> list[Path]:
    """The files at any depth, sorted. Links are followed; hidden names and bins are skipped."""
    if not Path(folder).is_dir():
        raise UserError(f"{folder}: no such folder")
    found: list[Path] = []
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True, onerror=_reraise):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(n for n in folders if n[0] != "." and n.lower() not in SYSTEM_FOLDERS)
        found += (Path(parent, name) for name in files if not name.startswith("."))
    return sorted(path for path in found if suffixes is None or path.suffix.lower() in suffixes)


def _reraise(error: OSError) -> None:
    raise error


def name_recordings(inputs: Sequence[Path]) -> dict[str, Path]:
    """Each file under its name within its input, or where those clash, its longer path."""
    found: dict[Path, str] = {}
    for given in inputs:
        whole = Path(os.path.normpath(given.absolute()))
        if not given.is_dir():
            found.setdefault(whole, given.name)
            continue
        for path in _audio_in(whole):
            found.setdefault(path, "/".join(path.parts[len(whole.parts) :]))
    if len(set(found.values())) < len(found):
        root = os.path.commonpath(list(found))
        return {path.relative_to(root).as_posix(): path for path in found}
    return {name: path for path, name in found.items()}


def _audio_in(folder: Path) -> list[Path]:
    audio, others = [], Counter[str]()
    for path in find_files(folder):
        if (suffix := path.suffix.lower()) in AUDIO_SUFFIXES:
            audio.append(path)
        else:
            others[suffix or "no suffix"] += 1
    if not audio:
        raise UserError(f"{folder} holds no audio files")
    if others:
        kinds = a_few((f"{count} with {suffix}" for suffix, count in others.most_common()), 6)
        log.info("Passed over files in %s that are not named as audio: %s", folder, kinds)
    return audio
