"""Audio on a pipe: WAV, from a source that may start again with a new header, or raw samples."""

import io
import re
from collections.abc import Iterator, Sequence
from math import inf

import numpy as np

from sed.errors import UserError
from sed.formats.audio.pcm import (
    CHUNK_NAME,
    CONTAINERS,
    LONGEST_HEADER,
    TAGS,
    Encoding,
    Header,
    check_alignment,
    encoding_of,
    read_header,
)

READ_BYTES, PROBE_BYTES = 1 << 19, 1 << 14
MARK_BYTES = 12
METADATA = re.compile(rb"LIST.{4}(?:INFO|adtl)", re.S)
OTHER_FORMATS = re.compile(
    rb"fLaC|OggS|ID3[\x02-\x04]|\.snd|\x1a\x45\xdf\xa3|.{4}(?:ftyp|styp|moof)|FLV\x01|#!AMR"
    rb"|\x30\x26\xb2\x75|\.SoX|TTA1|MAC |Creative Voi|\0\0\x01\xba|NIST_1A|wvpk|#EXTM3U|HTTP/1",
    re.S,
)
WANTED = "give uncompressed WAV, as `ffmpeg -i INPUT -f wav -` writes it"

Blocks = Iterator[tuple[np.ndarray, int]]


class Pipe(io.BufferedIOBase):
    """Bytes that can be looked at before they are taken. None waits longer than it must."""

    def __init__(self, source: io.BufferedIOBase) -> None:
        self.source, self.held = source, b""

    def peek(self, size: int) -> bytes:
        """All that is at hand, which is at least `size` bytes unless the pipe ends."""
        while len(self.held) < size and (more := self.source.read1(READ_BYTES)):
            self.held += more
        return self.held

    def read(self, size: int | None = -1) -> bytes:
        assert size is not None and size >= 0
        taken, self.held = self.peek(size)[:size], self.held[size:]
        return taken

    def until(self, marks: Sequence[re.Pattern[bytes]], most: float = inf) -> Iterator[bytes]:
        """Take up to `most` bytes as they come, and stop before any of the `marks`."""
        wanted, firsts = 1, [mark.pattern[:1] for mark in marks]
        while most and (held := self.peek(wanted)):
            stops = [found.start() for mark in marks if (found := mark.search(held))]
            # A mark may be cut in two, so what could be its beginning waits for more.
            tail = max(0, len(held) - MARK_BYTES + 1) if len(held) >= wanted else len(held)
            doubts = [at for first in firsts if (at := held.find(first, tail)) >= 0]
            taken = self.read(int(min(most, *stops or doubts or [len(held)])))
            most, wanted = most - len(taken), len(self.held) + 1
            yield taken
            if stops:
                return


def read_pipe(pipe: Pipe, raw: Encoding | None, name: str) -> tuple[Encoding, Blocks]:
    """The first encoding, and float32 blocks (frames, channels), each with its sample rate.

    Without a header, the samples are as `raw` says.
    """
    if not (head := pipe.peek(MARK_BYTES)):
        raise UserError(f"{name} is empty: pipe audio into it")
    if head[:4] in CONTAINERS:
        header, encoding = _next_header(pipe, name)
        if raw and raw.rate != encoding.rate:
            raise UserError(f"{name} is WAV at {encoding.rate} Hz: drop --sample_rate")
        return encoding, _recordings(pipe, header, encoding, name)
    if not raw:
        raise UserError(f"{name} has no WAV header: {WANTED}, or raw samples with --sample_rate")
    from sed.formats.audio.libav import is_compressed  # WAV is spared its import.

    if OTHER_FORMATS.match(head) or is_compressed(head[:PROBE_BYTES]):
        raise UserError(f"{name} is a file of another format, and not raw samples: {WANTED}")
    return raw, ((block, raw.rate) for block in raw.decode(pipe.until([])))


def _next_header(pipe: Pipe, name: str) -> tuple[Header, Encoding]:
    header = read_header(pipe, pipe.read(4))
    if not (header and (encoding := encoding_of(header))):
        raise UserError(f"{name} is compressed, or has a damaged header: {WANTED}")
    check_alignment(header, name)
    return header, encoding


def _recordings(pipe: Pipe, header: Header, encoding: Encoding, name: str) -> Blocks:
    """A frame that a source left unfinished is dropped."""
    while True:
        for block in encoding.decode(_samples(pipe, header)):
            yield block, encoding.rate
        if not pipe.peek(1):
            return
        header, encoding = _next_header(pipe, name)


def _samples(pipe: Pipe, header: Header) -> Iterator[bytes]:
    """Up to the next header. Past the size in this one may come metadata, or just more samples."""
    container, content, size = header
    again = re.compile(re.escape(content[:4]) + b".{4}" + re.escape(content[8:MARK_BYTES]), re.S)
    yield from pipe.until([again, METADATA], inf if size is None else size)
    if pipe.peek(padding := -(size or 0) % container.align).startswith(bytes(padding)):
        pipe.read(padding)
    while (head := pipe.peek(max(MARK_BYTES, container.chunk.size))) and not again.match(head):
        inside = container.chunk_at(head)[1] if len(head) >= container.chunk.size else -1
        if CHUNK_NAME.match(head) and 0 <= inside <= LONGEST_HEADER:
            sum(map(len, pipe.until([again], container.chunk.size + container.padded(inside))))
        elif head.startswith(TAGS):
            sum(map(len, pipe.until([again])))
        else:
            yield from pipe.until([again, METADATA])
