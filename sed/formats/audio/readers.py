"""The ways into a recording, and the choice among them. Each yields it at its own rate."""

import os
from collections.abc import Generator
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO, Protocol

import numpy as np
import soundfile

from sed.errors import UserError
from sed.formats.audio.pcm import Span, check_alignment, encoding_of, find_samples
from sed.formats.audio.samples import BLOCK_FRAMES, MEND, as_float

if TYPE_CHECKING:
    import h5py

    from sed.formats.audio.libav import Libav

Blocks = Generator[np.ndarray, None, None]
Lost = list[tuple[float, float]]  # Onsets and offsets, in seconds.
LONGEST_OGG_PAGE = 1 << 16
CODEC_PADDING = 4096  # Samples by which an MP3's or an Ogg's packets may outlast its audio.


class Reader(Protocol):
    rate: int
    channels: int

    @property
    def frames(self) -> int: ...

    def blocks(self, first: int, lost: Lost) -> Blocks:
        """Float32 blocks [frames, channels], from frame `first` on. Damage is added to `lost`."""


def open_file(path: Path) -> Reader:
    """libsndfile, where the header tells the truth. Its samples are those that models know."""
    if not path.is_file():
        what = " is a folder: name one audio file" if path.is_dir() else ": no such audio file"
        raise UserError(f"{path}{what}")
    status = path.stat()
    if status.st_size == 0:
        raise UserError(f"{path} is empty: copy it again, or remove it")
    try:
        with path.open("rb") as file:
            spans = find_samples(file, status.st_size)
            if not spans and _is_cut_off(file, status.st_size):
                raise EOFError
    except EOFError:
        raise UserError(f"{path} is truncated: {MEND}") from None
    if not spans:
        return _open_compressed(path, (status.st_ino, status.st_ctime_ns, status.st_size))
    check_alignment(spans[0].header, path)
    as_stated = len(spans) == 1 and spans[0].size == spans[0].header.size
    if as_stated and (plain := Libsndfile.open(path)) and plain.frames:
        return plain
    return Pcm(path, spans) if len(spans) > 1 or encoding_of(spans[0].header) else _libav(path)


@lru_cache(4096)
def _open_compressed(path: Path, _state: object) -> Reader:
    """Checking a header takes a pass over the packets, so the choice is kept while the file is."""
    plain = Libsndfile.open(path)
    if plain is None:
        return _libav(path)
    try:
        other = _libav(path, plain.frames / plain.rate if plain.format == "MP3" else None)
    except UserError:  # One of libsndfile's rarer formats.
        return plain
    if plain.format == "MP3" and not other.promised:
        return other
    timeline, stated = other.timeline, plain.frames / plain.rate
    slack = (CODEC_PADDING if plain.format in ("MP3", "OGG") else 0.5) / other.rate
    agrees = abs(timeline.sound - stated) <= slack and timeline.first_break >= stated
    plain.fallback = other
    return plain if agrees and not other.ends_early(timeline) else other


def _is_cut_off(file: BinaryIO, length: int) -> bool:
    """For Ogg and Matroska, which the libraries read to the cut without a word."""
    file.seek(0)
    head = file.read(128)
    if head.startswith(b"OggS"):  # Its last page is whole, and marked as the last (RFC 3533).
        file.seek(max(0, length - LONGEST_OGG_PAGE))
        _, found, page = file.read().rpartition(b"OggS\0")
        if not found or len(page) < 22:
            return bool(found)
        return not page[0] & 4 or len(page) < 22 + page[21] + sum(page[22:][: page[21]])
    before, segment, size = head.partition(b"\x18\x53\x80\x67")
    if not (head.startswith(b"\x1a\x45\xdf\xa3") and size):
        return False
    width = (
        9 - size[0].bit_length()
    )  # The size of its one segment is all ones if unknown (RFC 8794).
    unknown = (1 << 7 * width) - 1
    stated = int.from_bytes(size[:width]) & unknown
    return stated != unknown and len(before + segment) + width + stated > length


def _libav(path: Path, promised: float | None = None) -> "Libav":
    from sed.formats.audio.libav import Libav  # WAV files are spared its import.

    return Libav(path, promised)


class _ForwardOnly(soundfile.SoundFile):
    def seekable(self) -> bool:
        """Stop soundfile seeking after every read, which is slow and puts clicks into MP3."""
        return False


class Libsndfile:
    fallback: Reader | None = None  # It takes over where damage stops libsndfile.

    def __init__(self, path: Path, file: soundfile.SoundFile) -> None:
        self.path, self.format = path, file.format
        self.rate, self.channels, self.frames = file.samplerate, file.channels, file.frames

    @classmethod
    def open(cls, path: Path) -> "Libsndfile | None":
        try:
            with soundfile.SoundFile(os.fsencode(path)) as file:
                return cls(path, file)
        except (soundfile.SoundFileError, TypeError):  # TypeError: a headerless .raw file.
            return None

    def blocks(self, first: int, lost: Lost) -> Blocks:
        position, fault = first, "it ends early"
        try:
            with _ForwardOnly(os.fsencode(self.path)) as file:
                if 0 < first < self.frames:
                    file.seek(first)
                # libsndfile takes four times as long as NumPy to make floats of 16 bits.
                kind = "int16" if file.subtype == "PCM_16" else "float32"
                while (wanted := min(BLOCK_FRAMES, self.frames - position)) > 0:
                    if not len(block := file.read(wanted, kind, always_2d=True)):
                        break
                    position += len(block)
                    yield as_float(block)
        except soundfile.SoundFileError as error:
            fault = str(error)
        if position < self.frames:
            if not (self.fallback and self.fallback.rate == self.rate):
                raise UserError(f"{self.path} is truncated or damaged ({fault}): {MEND}")
            yield from self.fallback.blocks(position, lost)


class Pcm:
    """Uncompressed samples that lie elsewhere than the header says."""

    def __init__(self, path: Path, spans: list[Span]) -> None:
        encoding, *others = {encoding_of(span.header) for span in spans}
        if others or not encoding:
            raise UserError(f"{path} joins files that are compressed, or differ: split it")
        self.path, self.spans, self.encoding = path, spans, encoding
        self.rate, self.channels = encoding.rate, encoding.channels
        self.frames = sum(span.size // encoding.frame_bytes for span in spans)

    def blocks(self, first: int, lost: Lost) -> Blocks:
        width = self.encoding.frame_bytes
        with self.path.open("rb") as file:
            for span in self.spans:
                count = span.size // width
                file.seek(span.start + first * width)
                sizes = (min(BLOCK_FRAMES, count - at) for at in range(first, count, BLOCK_FRAMES))
                yield from self.encoding.decode(file.read(size * width) for size in sizes)
                first = max(0, first - count)


class Hdf5:
    channels = 1

    def __init__(self, path: Path, key: str, rate: int | None) -> None:
        self.path, self.key = path, key
        with open_hdf5(path) as file:
            data = file.get(key)
            if getattr(data, "ndim", 0) != 1 or data.dtype.kind not in "fi":
                raise UserError(f"{path} has no one-dimensional array of samples named {key!r}")
            self.frames = len(data)
            self.rate = int(rate or data.attrs.get("sample_rate", file.attrs.get("sample_rate", 0)))
        if not self.rate:
            raise UserError(
                f"{path}:{key} has no sample rate: give it a sample_rate attribute, "
                "or set hdf5_rate in the data folder's info.json"
            )

    def blocks(self, first: int, lost: Lost) -> Blocks:
        with open_hdf5(self.path) as file:
            data = file[self.key]
            for start in range(first, self.frames, BLOCK_FRAMES):
                yield as_float(data[start : start + BLOCK_FRAMES])[:, None]


def open_hdf5(path: Path) -> "h5py.File":
    import h5py  # Slow to import, and `detect` never needs it.

    try:
        return h5py.File(path, "r")
    except OSError as error:
        raise UserError(f"{path} is absent, truncated or not HDF5: {error}") from error
