"""The start of a recording, as recorders write it into their files and the files' names."""

import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from io import BufferedIOBase
from pathlib import Path
from typing import NamedTuple

from sed.formats.audio.pcm import CHUNK_NAME, WAV, read_header

HEAD_BYTES, MOST_CHUNKS, LONGEST_CHUNK = 1 << 14, 64, 1 << 20
WAMD_START, WAMD_EXPANSION = 0x05, 0x0F  # From Wildlife Acoustics' wa_meta.h.
BEXT_DATE = 320  # OriginationDate and OriginationTime follow three texts (EBU Tech 3285).
AUDIOMOTH = re.compile(
    rb"Recorded at (\d\d:\d\d:\d\d(?:\.\d+)?) (\d\d)/(\d\d)/(\d{4}) (?:\(UTC([-+:\d]*)\) )?"
    rb"(?:by AudioMoth|during deployment)"
)
OPENSOUNDSCAPE = re.compile(rb'"recording_start_time": "([^"]+)"')
# Only offsets that exist, and a short negative one only after a T: others are numbers of parts.
ZONE = (
    r"Z(?![A-Za-z])|(?:UTC|GMT)(?![-+\dA-Za-z])"
    r"|(?:\+(?:0\d|1[0-4])(?::?(?:00|30|45))?|-(?:0[1-9]|1[0-2]):?[03]0|-00:00)(?!\d)"
    r"|(?:(?<=UTC)|(?<=GMT)|(?<=T\d{6}))[-+](?:0?\d|1[0-4])(?::[03]0)?(?!\d)"
)
IN_NAME = re.compile(
    r"(?<!\d)(?P<year>(?:19|20)\d\d)([-_.]?)(?P<month>\d\d)\2(?P<day>\d\d)"
    r"(?: at |-birdnet-|[-_T$ ]{0,2})(?P<hour>\d\d)([-_.:]?)(?P<minute>\d\d)\6(?P<second>\d\d)"
    r"(?:(?:\.|(?<=T\d{6}))(?P<fraction>\d{1,6}))?(?!\d)"
    rf"(?:[_ ]?(?:UTC|GMT)?(?P<zone>{ZONE}))?"
)
SOUNDTRAP = re.compile(r"\d+\.(\d{12})\.\w+")  # Its serial number, then yymmddHHMMSS.


class Start(NamedTuple):
    """`time` has a zone only where one was stated. Without a time, `source` says why."""

    time: datetime | None
    source: str


def start_in_file(path: Path) -> Start | None:
    """From GUANO, a Song Meter's `wamd` chunk, a comment or BWF, in that order."""
    with path.open("rb") as file:
        head = file.read(HEAD_BYTES)
        file.seek(max(path.stat().st_size - HEAD_BYTES, 0))
        tail = file.read()
        chunks = dict(_wav_chunks(file, {b"guan", b"wamd", b"LIST", b"bext"}))
    guano, wamd = _guano_fields(chunks.get(b"guan", b"")), _wamd_fields(chunks.get(b"wamd", b""))
    expansion = int.from_bytes(wamd.get(WAMD_EXPANSION, b""), "little")
    if expansion > 1 or guano.get(b"TE", b"1") not in (b"", b"0", b"1", b"1.0"):
        return Start(None, "time-expanded, so its seconds are not the clock's")
    # Converters carry a comment over into other formats' tags, which come first or last.
    tags = head + chunks.get(b"LIST", b"") + tail
    comment, saved = AUDIOMOTH.search(tags), OPENSOUNDSCAPE.search(tags)
    stated = {
        "GUANO": guano.get(b"Timestamp"),
        "Song Meter metadata": wamd.get(WAMD_START),
        "OpenSoundscape metadata": saved and saved[1],
        "AudioMoth comment": comment and _audiomoth_time(*comment.groups(b"")),
        "BWF": _bwf_time(chunks.get(b"bext", b"")),
    }
    for source, text in stated.items():
        with suppress(ValueError):
            return Start(_parsed((text or b"").strip(b"\0 ").decode()), source)
    return None


def start_in_name(name: str) -> Start | None:
    """A date and a time with the year first, or as a SoundTrap or an early AudioMoth gives them."""
    with suppress(ValueError):
        if found := SOUNDTRAP.fullmatch(name):
            return Start(datetime.strptime(found[1], "%y%m%d%H%M%S"), "name")
        if found := IN_NAME.search(name):
            time = "{year}-{month}-{day}T{hour}:{minute}:{second}.{fraction:0<6}{zone}"
            text = time.format(**found.groupdict(""))
            return Start(_parsed(re.sub("UTC|GMT", "Z", text)), "name")
    if re.fullmatch(r"[56][\dA-F]{7}\.WAV|(?=\d*[A-F])[56][\dA-F]{7}\.\w+", name):
        return Start(datetime.fromtimestamp(int(name[:8], 16), UTC), "name")
    return None


def is_triggered(name: str) -> bool:
    """An AudioMoth cuts the silences out of such a file, so what follows them comes too early."""
    return bool(re.search(r"\d{8}_\d{6}T\.(?i:wav)$", name))


def _parsed(text: str) -> datetime:
    """ISO 8601 with a time of day. Some recorders write an offset's hour with one digit."""
    if not re.search(r"[T ]\d\d", text):
        raise ValueError(text)
    return datetime.fromisoformat(re.sub(r"([-+])(\d(?::\d\d)?)$", r"\g<1>0\2", text))


def _audiomoth_time(time: bytes, day: bytes, month: bytes, year: bytes, offset: bytes) -> bytes:
    """The firmware that names no zone had only UTC."""
    return b"%s-%s-%sT%s%s" % (year, month, day, time, offset or b"Z")


def _bwf_time(bext: bytes) -> bytes | None:
    """Any character may stand between the numbers."""
    found = re.fullmatch(rb"(\d{4}).(\d\d).(\d\d)(\d\d).(\d\d).(\d\d)", bext[BEXT_DATE:][:18])
    return found and b"%s-%s-%sT%s:%s:%s" % found.groups()


def _guano_fields(chunk: bytes) -> dict[bytes, bytes]:
    lines = (line.partition(b":") for line in chunk.replace(b"\0", b"").split(b"\n"))
    return {key.strip(): value.strip() for key, _, value in lines}


def _wamd_fields(chunk: bytes) -> dict[int, bytes]:
    fields, place = {}, 0
    while place + 6 <= len(chunk):
        tag, size = struct.unpack_from("<HI", chunk, place)
        fields[tag], place = chunk[place + 6 : place + 6 + size], place + 6 + size
    return fields


def _wav_chunks(file: BufferedIOBase, names: set[bytes]) -> Iterator[tuple[bytes, bytes]]:
    """Those of `names`, before the samples and after them. Other formats have none."""
    file.seek(0)
    header = read_header(file, file.read(4))
    if not header or header.container != WAV:
        return
    file.seek(WAV.start)
    for _ in range(MOST_CHUNKS):
        head = file.read(WAV.chunk.size)
        if len(head) < WAV.chunk.size or not CHUNK_NAME.match(head):
            return
        name, size = WAV.chunk_at(head)
        size = header.size or size if name == WAV.samples else size
        end = file.tell() + size
        if name in names:
            content = file.read(min(size, LONGEST_CHUNK))
            if name != b"LIST" or content.startswith(b"INFO"):
                yield name, content
        file.seek(min(end, 1 << 42))
        if size % 2 and file.read(1).isalnum():  # Some writers do not pad.
            file.seek(end)
