"""Audio of any format, rate and length, as float32 mono at the rate asked for."""

import os
from collections.abc import Collection, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soxr

from sed.errors import UserError
from sed.formats.decoders import Decoder, Hdf5, open_file
from sed.formats.samples import has_signal

AUDIO_SUFFIXES = frozenset(
    {".wav", ".wave", ".w64", ".rf64", ".bwf", ".flac", ".ogg", ".oga", ".opus", ".mp3"}
    | {".aif", ".aiff", ".aifc", ".au", ".caf", ".sph", ".m4a", ".aac", ".wma", ".wv", ".amr"}
    | {".mp4", ".mov", ".mkv", ".mka", ".webm", ".avi", ".3gp"}
)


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


def as_source(source: AudioSource | Path | str) -> AudioSource:
    return source if isinstance(source, AudioSource) else AudioSource(Path(source))


def probe_audio(source: AudioSource | Path) -> AudioInfo:
    """Read the header. Damage that shows only in the samples is found when they are read."""
    decoder = _open(as_source(source))
    return AudioInfo(decoder.frames / decoder.rate, decoder.rate)


def stream_audio(
    source: AudioSource | Path, sample_rate: int, start: float = 0.0, stop: float | None = None
) -> Iterator[np.ndarray]:
    """Yield blocks [samples] of a few seconds each. A fault may come after the first blocks."""
    source = as_source(source)
    decoder = _open(source)
    blocks = _mono_blocks(source, decoder, start, stop)
    if decoder.rate == sample_rate:
        yield from blocks
        return
    resampler = soxr.ResampleStream(decoder.rate, sample_rate, 1, dtype="float32")
    for block in blocks:
        if len(resampled := resampler.resample_chunk(block)):
            yield resampled
    if len(tail := resampler.resample_chunk(np.zeros(0, np.float32), last=True)):
        yield tail


def read_audio(
    source: AudioSource | Path, sample_rate: int, start: float = 0.0, stop: float | None = None
) -> np.ndarray:
    """The samples from `start` to `stop` seconds; fewer where the recording ends first."""
    blocks = stream_audio(source, sample_rate, start, stop)
    return np.concatenate([np.zeros(0, np.float32), *blocks])


def holds_sound(source: AudioSource | Path) -> bool:
    """False for silence, a constant or a ramp. It reads only as far as the first sound."""
    rate = probe_audio(source).sample_rate
    return any(has_signal(block, rate) for block in stream_audio(source, rate))


def printable(name: str | Path) -> str:
    r"""A file's name as valid text: a byte that is not UTF-8 is spelt out, as in `caf\xe9.wav`."""
    return str(name).encode("utf-8", "surrogateescape").decode("utf-8", "backslashreplace")


def find_audio(folder: Path) -> list[Path]:
    return find_files(folder, AUDIO_SUFFIXES)


def find_files(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """The files at any depth, sorted. Links are followed; hidden names are skipped."""
    if not Path(folder).is_dir():
        raise UserError(f"{folder}: no such folder")
    found: list[Path] = []
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True, onerror=_reraise):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found += (Path(parent, name) for name in files if not name.startswith("."))
    return sorted(path for path in found if path.suffix.lower() in suffixes)


def _reraise(error: OSError) -> None:
    raise error


def _open(source: AudioSource) -> Decoder:
    path, key = source.path, source.key
    decoder = open_file(path) if key is None else Hdf5(path, key, source.hdf5_rate)
    if decoder.frames == 0:
        raise UserError(f"{source} is empty: it has no samples; copy it again, or remove it")
    return decoder


def _mono_blocks(
    source: AudioSource, decoder: Decoder, start: float, stop: float | None
) -> Iterator[np.ndarray]:
    position = max(0, round(start * decoder.rate))
    end = decoder.frames if stop is None else min(decoder.frames, round(stop * decoder.rate))
    if position >= end:
        return
    with closing(decoder.blocks(position)) as blocks:
        for block in blocks:
            block = block[: end - position]
            if source.channel is not None:
                if not 1 <= source.channel <= block.shape[1]:
                    raise UserError(f"{source} has no channel {source.channel}")
                block = block[:, [source.channel - 1]]
            channels = block.shape[1]
            # Adding columns is several times quicker than a mean over so short an axis.
            mono = np.sum([block[:, channel] for channel in range(channels)], axis=0) / channels
            if not np.isfinite(mono).all():
                second = (position + np.isfinite(mono).argmin()) / decoder.rate
                raise UserError(
                    f"{source} has NaN or infinite samples at {second:.2f} s: export it again"
                )
            yield mono
            position += len(mono)
            if position == end:
                return
    if end - position > decoder.slack * decoder.rate:
        raise UserError(
            f"{source} is truncated: it ends at {position / decoder.rate:.2f} s of "
            f"{decoder.frames / decoder.rate:.2f} s; copy it again, or remove it"
        )
