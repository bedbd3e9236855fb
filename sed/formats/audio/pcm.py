"""Where the samples of a WAV, AIFF or CAF file really lie.

Recorders that lose power, write to a pipe or pass 4 GiB leave a wrong size in the header.
libsndfile and FFmpeg both believe a size that is too small, and cut one that is too large to fit.
"""

import io
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import soundfile

from sed.errors import UserError

SAMPLE_BYTES = {"PCM_U8": 1, "PCM_S8": 1, "ULAW": 1, "ALAW": 1, "PCM_16": 2, "PCM_24": 3}
SAMPLE_BYTES |= {"PCM_32": 4, "FLOAT": 4, "DOUBLE": 8}
LONGEST_HEADER = 1 << 26
LONGEST_JUNK, LONGEST_PADDING = 1 << 10, 1 << 16  # Bytes after the samples that are no sound.
RAW_FORMATS = {"u8": "PCM_U8", "s16": "PCM_16", "s24": "PCM_24", "s32": "PCM_32", "f32": "FLOAT"}
CHUNK_NAME = re.compile(rb"[\w(][\w .-]{3}")
TAGS = (b"ID3", b"TAG", b"APETAGEX", b"LIST")


class Container(NamedTuple):
    start: int  # Of the first chunk.
    chunk: struct.Struct  # A chunk's name and size.
    align: int
    samples: bytes  # The name of the chunk that holds them,
    lead: int = 0  # and the bytes in it before them.
    overhead: int = 0  # What a chunk's size counts besides its contents.

    def chunk_at(self, head: bytes) -> tuple[bytes, int]:
        name, size = self.chunk.unpack_from(head)
        return name[:4], size - self.overhead

    def padded(self, size: int) -> int:
        return size + -size % self.align


WAV = Container(12, struct.Struct("<4sI"), 2, b"data")
CONTAINERS = dict.fromkeys((b"RIFF", b"RF64", b"BW64"), WAV) | {
    b"RIFX": Container(12, struct.Struct(">4sI"), 2, b"data"),
    b"riff": Container(40, struct.Struct("<16sq"), 8, b"data", overhead=24),
    b"FORM": Container(12, struct.Struct(">4sI"), 2, b"SSND", lead=8),
    b"caff": Container(8, struct.Struct(">4sq"), 1, b"data", lead=4),
}


class Header(NamedTuple):
    container: Container
    content: bytes  # All that comes before the first sample.
    size: int | None  # The bytes of samples that it promises, if it does.


class Span(NamedTuple):
    header: Header
    start: int
    size: int


@dataclass(frozen=True)
class Encoding:
    rate: int
    channels: int
    subtype: str = "PCM_16"
    endian: str = "LITTLE"

    @property
    def frame_bytes(self) -> int:
        return self.channels * SAMPLE_BYTES[self.subtype]

    def decode(self, chunks: Iterator[bytes]) -> Iterator[np.ndarray]:
        """Float32 blocks [frames, channels] from bytes that are cut anywhere."""
        shape = {"samplerate": self.rate, "channels": self.channels, "always_2d": True}
        options = shape | {"format": "RAW", "subtype": self.subtype, "endian": self.endian}
        held = b""
        for chunk in chunks:
            held += chunk
            if whole := len(held) - len(held) % self.frame_bytes:
                block, _ = soundfile.read(io.BytesIO(held[:whole]), dtype="float32", **options)
                yield block
                held = held[whole:]


def read_header(file: io.BufferedIOBase, magic: bytes) -> Header | None:
    """Read on from a file's first bytes, `magic`, to its first sample. It never seeks."""
    if not (container := CONTAINERS.get(magic[:4])):
        return None
    content, long_size = bytearray(magic + file.read(container.start - len(magic))), None
    while len(head := file.read(container.chunk.size)) == container.chunk.size:
        name, size = container.chunk_at(head)
        content += head
        if name == container.samples:
            content += file.read(container.lead)
            if size == 0xFFFFFFFF and long_size is not None:
                size = long_size
            promised = None if _means_unknown(size) else max(0, size - container.lead)
            return Header(container, bytes(content), promised)
        if not (CHUNK_NAME.match(name) and 0 <= size <= LONGEST_HEADER - len(content)):
            break
        content += (body := file.read(container.padded(size)))
        if name == b"ds64":
            long_size = int.from_bytes(body[8:16], "little")
    return None


def _means_unknown(size: int) -> bool:
    """Writers to a pipe put -1, or a number at or just under the largest that fits."""
    near_a_limit = any(0 <= limit - size <= 1 << 16 for limit in (0x7F000008, 1 << 31, 1 << 32))
    return near_a_limit or not 0 <= size < 1 << 60


def check_alignment(header: Header, name: object) -> None:
    """Programs disagree on which three of four bytes hold a sample, and the header cannot say."""
    _, found, body = header.content.rpartition(b"fmt ")
    if header.container is WAV and found and len(body) >= 20:
        tag, channels, frame_bytes, bits = struct.unpack_from("<HH8xHH", body, 4)
        if (tag, bits, frame_bytes) == (1, 24, 4 * channels):
            raise UserError(
                f"{name} has 24-bit samples in four bytes each, which programs read differently: "
                "record with S32_LE or S24_3LE in place of S24_LE"
            )


def encoding_of(header: Header) -> Encoding | None:
    """None where the samples are compressed, or the header makes no sense."""
    content, chunk = header.content, header.container.chunk
    if content.startswith(b"caff"):  # libsndfile wants its size to be that of the file.
        content = content[: -chunk.size - 4] + chunk.pack(b"data", 4) + content[-4:]
    try:
        info = soundfile.info(io.BytesIO(content + bytes(16)))
    except soundfile.SoundFileError:
        return None
    if info.subtype not in SAMPLE_BYTES:
        return None
    usual = "LITTLE" if chunk.format.startswith("<") else "BIG"
    endian = usual if info.endian == "FILE" else info.endian
    return Encoding(info.samplerate, info.channels, info.subtype, endian)


def find_samples(file: io.BufferedIOBase, length: int) -> list[Span]:
    """A span for each of the files that are joined in this one; none for other containers.

    Raises EOFError where the file really ends early.
    """
    spans: list[Span] = []
    place: int | None = 0
    while place is not None:
        file.seek(place)
        if not (header := read_header(file, file.read(4))):
            break
        start, size, place = file.tell(), header.size, None
        present = length - start
        if size is not None and size > present and not _is_miscounted(header, present):
            raise EOFError
        # A 32-bit size wraps round at every 4 GiB.
        for guess in range(size, present + 1, 1 << 32) if size is not None else ():
            if (following := _after_metadata(file, header, start, guess, length)) is not None:
                present, place = guess, following
                break
        spans.append(Span(header, start, present))
    return spans


def _is_miscounted(header: Header, present: int) -> bool:
    """The size counts the header too, or the size of the whole file is right."""
    content, chunk = header.content, header.container.chunk
    whole = chunk.unpack_from(content)[1] - header.container.overhead + chunk.size
    return (header.size or 0) - present <= len(content) or whole == len(content) + present


def _after_metadata(
    file: io.BufferedIOBase, header: Header, start: int, size: int, length: int
) -> int | None:
    """Where the chunks after `size` bytes of samples end; None if more samples follow instead."""
    container = header.container
    for place in dict.fromkeys([start + container.padded(size), start + size]):  # Some do not pad.
        while place < length:
            file.seek(place)
            head = file.read(container.chunk.size)
            if head.startswith(header.content[:4]):
                return place
            if len(head) < container.chunk.size or not CHUNK_NAME.match(head):
                break
            if not 0 <= (inside := container.chunk_at(head)[1]) <= length - file.tell():
                break
            place = file.tell() + container.padded(inside)
        file.seek(place)
        rest = file.read(LONGEST_PADDING + 1)
        is_padding = len(rest) <= LONGEST_PADDING and not rest.strip(b"\0")
        if rest.startswith(TAGS) or is_padding or len(rest) <= min(LONGEST_JUNK, size):
            return length
    return None
