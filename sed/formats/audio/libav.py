"""Videos, and compressed audio that libsndfile cannot read whole, through FFmpeg's libraries."""

import io
import math
import re
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, groupby
from pathlib import Path
from typing import Any

import av
import numpy as np

from sed.errors import UserError
from sed.formats.audio.pcm import TAGS
from sed.formats.audio.samples import BLOCK_FRAMES, MEND, Resampler, as_float

# Containers that hold their own audio. Playlists, which name other files, are left out.
DEMUXERS = (
    "aac,ac3,aiff,amr,ape,asf,au,avi,caf,dts,dv,eac3,flac,flv,matroska,mov,mp3,mpeg,mpegts,mxf,"
    "nistsphere,ogg,rm,tta,voc,w64,wav,wv"
)
INDEXED = ("mov", "matroska")
UNINTERRUPTED = ("mp3", "aac", "flac", "ogg")  # A gap in these is damage.
JITTER = 0.05  # Seconds by which timestamps may stray from the count of samples.
EXACT = 0.01  # The same, at the start and after damage.
LONGEST_GAP = 3600  # Seconds. A longer one is a clock that was set.
SHORTFALL = 0.25  # Seconds by which an honest header may overstate the length.
LONGEST_MP3_FRAME = 1441  # bytes
WARM_UP = 1.0  # Seconds decoded before the first sample that is wanted.


@dataclass
class Timeline:
    """Places a stream's packets in the recording, one after another. All is in seconds."""

    shift: float  # From a timestamp to the time in the recording.
    start: float | None = None  # Of the latest packet.
    end: float = 0.0
    longest: float = 0.0  # Of the packets.
    sound: float = 0.0  # In the packets that are not junk.
    sound_end: float = 0.0  # Of the last of those.
    first_break: float = math.inf
    joined: bool = False  # Another file began inside this one.

    def place(self, stamp: float | None, length: float, junk: float | None) -> None:
        """`junk` is how long the bytes before the packet that are no audio would have played."""
        lost = 0.0 if self.joined else junk or 0.0  # A joined file's cover art is no dropout.
        self.shift += lost
        start = self.end + lost if stamp is None else stamp + self.shift
        if self.start is not None and not -JITTER <= start - self.start <= LONGEST_GAP:
            self.shift, start, self.joined = self.shift + self.end - start, self.end, True
        if self.start is not None and (lost or start - self.end > JITTER):
            self.first_break = min(self.first_break, self.end)
        if junk is None:
            self.sound, self.sound_end = self.sound + start + length - self.end, start + length
        self.start, self.end, self.longest = start, start + length, max(self.longest, length)

    @property
    def length(self) -> float:
        return self.end - (self.start or 0)


class Libav:
    def __init__(self, path: Path, promised: float | None = None) -> None:
        """`promised` is the length in an MP3's header, which FFmpeg mixes up with its guesses."""
        self.path = path
        with self._opened() as (container, stream):
            self.rate, self.channels = stream.rate, stream.channels
            self.format = container.format.name.partition(",")[0]
            self.origin = (container.start_time or 0) / av.time_base
            stated = self._stated_end(stream)
            self.promised = stated - self.origin if stated else promised
            first = next(container.demux(stream)).pos or 0
        self.has_all_bytes = False
        if self.format == "mp3":
            size = _stated_mp3_size(path, first)
            self.promised = None if size is None else self.promised
            self.has_all_bytes = 0 < (size or 0) <= path.stat().st_size - first + LONGEST_MP3_FRAME

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, Any]]:
        # FFmpeg gets an open file and no protocol, so nothing in the file can make it open another.
        options = {"format_whitelist": DEMUXERS, "protocol_whitelist": "none", "ignore_length": "1"}
        try:
            with (
                self.path.open("rb") as file,
                av.open(
                    _Nameless(file, self.path.suffix),
                    "r",
                    container_options=options,
                    metadata_errors="ignore",
                ) as container,
            ):
                stream = next(iter(container.streams.audio), None)
                if not (stream and stream.codec_context and stream.rate and stream.channels):
                    raise UserError(f"{self.path} has no audio track that can be read: remove it")
                yield container, stream
        except av.error.PatchWelcomeError as error:
            raise UserError(
                f"{self.path} joins files of different formats, or uses a rare feature of its "
                "own: convert its parts to WAV or FLAC"
            ) from error
        except (av.FFmpegError, OSError) as error:  # A wrong size can make it seek out of range.
            raise UserError(f"{self.path} is truncated, damaged or not audio: {MEND}") from error

    def _stated_end(self, stream: Any) -> float | None:
        """The last timestamp, in the formats whose header gives it."""
        if self.format == "avi" and stream.frames < 1 << 30:  # Else it was written to a pipe.
            return float(stream.frames * stream.time_base)
        if self.format in ("mov", "flac", "wv", "ape", "tta", "au", "nistsphere"):
            return float(((stream.start_time or 0) + (stream.duration or 0)) * stream.time_base)
        return None

    @cached_property
    def timeline(self) -> Timeline:
        """From the packets alone, which is many times quicker than decoding them."""
        timeline = Timeline(-self.origin)
        start = (self.promised or 0) - WARM_UP if self.format == "mov" else 0
        for _ in self._packets(timeline, start):
            pass
        return timeline

    @cached_property
    def frames(self) -> int:
        first = max(0, round((self.timeline.sound_end - WARM_UP) * self.rate))
        return first + sum(map(len, self.blocks(first, [])))

    def blocks(
        self, first: int, lost: list[tuple[float, float]]
    ) -> Generator[np.ndarray, None, None]:
        for rate, run in groupby(self._sound(first / self.rate, lost), lambda piece: piece[0]):
            resampler, held, count = Resampler(rate, self.rate, self.channels), [], 0
            for _, samples in run:
                if samples.shape[1] != self.channels:
                    samples = samples.mean(axis=1, keepdims=True).repeat(self.channels, axis=1)
                held.append(samples)
                if (count := count + len(samples)) >= BLOCK_FRAMES:
                    yield resampler.push(np.concatenate(held))
                    held, count = [], 0
            nothing = np.zeros((0, self.channels), np.float32)
            yield resampler.push(np.concatenate([nothing, *held]), last=True)

    def _packets(self, timeline: Timeline, start: float) -> Iterator[Any]:
        """The audio's packets, from `start` seconds or before, moving `timeline` on to each."""
        with self._opened() as (container, stream):
            if self.format == "flac":  # Else a damaged frame is a burst of noise.
                stream.codec_context.options = {"err_detect": "crccheck+explode"}
            for other in container.streams:
                if other is not stream and self.format in INDEXED:
                    other.discard = av.stream.Discard.all
            if start > 0 and self.format in INDEXED:
                container.seek(round((start + self.origin) * av.time_base))
            tick = float(stream.time_base)
            for packet in container.demux(stream):
                if packet.size:
                    length, junk = (packet.duration or 0) * tick, None
                    if length > LONGEST_GAP:  # FFmpeg's count wraps round in an Ogg of one page.
                        length = 0.0
                    if self.format == "mp3" and timeline.start is not None and _lacks_sync(packet):
                        timeline.joined |= bytes(packet).startswith(TAGS)
                        junk = max(1e-6, _playing_time(packet) - length)
                    timeline.place(None if packet.pts is None else packet.pts * tick, length, junk)
                yield packet

    def _sound(
        self, start: float, lost: list[tuple[float, float]]
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Rates and samples [frames, channels] from `start` seconds, with silence in the gaps."""
        timeline, position, tolerance = Timeline(-self.origin), 0.0, EXACT
        failed = False
        # Only decoding finds where joined files end, and the dropouts of a bare AAC stream.
        from_the_top = not start or self.format == "aac" or self.timeline.joined
        skip = 0 if from_the_top else start - WARM_UP
        for time, rate, samples in self._frames(timeline, skip):
            if samples is None:
                tolerance, failed = EXACT, True  # So that the next frame finds its place.
                continue
            if position < skip:
                position = time if time < start else start
            gap = round((time - position) * rate) if abs(time - position) > tolerance else 0
            if position and self.format in UNINTERRUPTED:
                gap = max(0, gap)
            damaged = position and (failed or self.format in UNINTERRUPTED)
            if gap > 0 and damaged and not timeline.joined:
                lost.append((round(position, 6), round(position + gap / rate, 6)))
            silence = (
                np.zeros((min(BLOCK_FRAMES, gap - done), self.channels), np.float32)
                for done in range(0, gap, BLOCK_FRAMES)
            )
            for block in chain(silence, [samples[max(0, -gap) :]]):
                yield rate, block[max(0, round((start - position) * rate)) :]
                position += len(block) / rate
            tolerance, failed = JITTER, False

    def _frames(
        self, timeline: Timeline, skip: float
    ) -> Iterator[tuple[float, int, np.ndarray | None]]:
        """Each frame's time, rate and samples, or None for a packet that cannot be decoded."""
        time, failed = 0.0, False
        for packet in self._packets(timeline, skip):
            if timeline.end < skip:
                time = timeline.end
                continue
            try:
                frames, failed = packet.decode(), failed and not packet.size
            except av.FFmpegError:
                frames, failed = [], True
                if self.format == "aac":
                    timeline.shift += max(0.0, _playing_time(packet) - timeline.length)
                yield time, self.rate, None
            for frame in frames:
                rate, samples = frame.sample_rate, _samples_of(frame)
                time = time if frame.time is None else frame.time + timeline.shift
                if (
                    self.format == "mov"
                    and (left := round(((self.promised or 0) - time) * rate)) > 0
                ):
                    samples = samples[:left]  # The encoder filled the last packet up.
                yield time, rate, samples
                time += len(samples) / rate
        if self.ends_early(timeline, failed):
            stated = f" of {self.promised:.2f} s" if self.promised else ""
            raise UserError(f"{self.path} is truncated: it ends at {time:.2f} s{stated}; {MEND}")

    def ends_early(self, timeline: Timeline, failed: bool = False) -> bool:
        """`failed` says that the last packet could not be decoded."""
        if not self.promised:
            return failed and self.format == "asf"
        if self.format != "flac":
            miscounted = self.has_all_bytes and timeline.sound_end == timeline.end
            return self.promised - timeline.sound_end > SHORTFALL and not miscounted
        # Only the frame that an encoder closes with is short. Some firmware doubles the length.
        closed = timeline.length < timeline.longest - 1e-6
        doubled = math.isclose(self.promised, 2 * timeline.end)
        missing = self.promised - timeline.end
        return missing > -1e-6 if failed else missing > 1e-6 and not (closed or doubled)


def is_compressed(head: bytes) -> bool:
    """Whether these first bytes of a stream are frames of a format that has no header."""
    options = {"format_whitelist": "aac,ac3,dts,eac3,loas,mp3,mpegts", "protocol_whitelist": "none"}
    decoded = 0
    with (
        suppress(av.FFmpegError, IndexError),
        av.open(io.BytesIO(head), "r", None, options) as file,
    ):
        packets = list(file.demux(audio=0))
        for packet in packets:
            with suppress(av.FFmpegError):
                decoded += bool(packet.size and packet.decode())
        return decoded >= max(2, len(packets) - 3)  # Those at the ends may be cut.
    return False


class _Nameless:
    """A file of whose name, which need not be valid text, only the suffix is told."""

    def __init__(self, file: Any, suffix: str) -> None:
        self.name = f"audio{suffix}" if suffix.isascii() else "audio"
        self.read, self.seek, self.tell = file.read, file.seek, file.tell


def _stated_mp3_size(path: Path, first_frame: int) -> int | None:
    """The bytes that the frame before the first gives, or 0; None where there is no such frame."""
    with path.open("rb") as file:
        file.seek(start := max(0, first_frame - LONGEST_MP3_FRAME))
        xing = re.search(rb"(?:Xing|Info)\0\0\0(.).{4}(.{4})", file.read(first_frame - start), re.S)
    return xing and (int.from_bytes(xing[2]) if xing[1][0] & 3 == 3 else 0)


def _lacks_sync(packet: Any) -> bool:
    """FFmpeg puts the junk in an MP3 at the start of the next packet."""
    return not b"\xff\xe2" <= bytes(packet) < b"\xff\xfe"


def _playing_time(packet: Any) -> float:
    """Where there are no timestamps, only its bytes say how long a dropout lasts."""
    return 8 * packet.size / (packet.stream.bit_rate or math.inf)


def _samples_of(frame: Any) -> np.ndarray:
    samples = frame.to_ndarray()
    return as_float(samples.T if frame.format.is_planar else samples.reshape(frame.samples, -1))
