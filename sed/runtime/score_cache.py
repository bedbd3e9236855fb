"""The network's outputs for files, kept for another threshold and for resuming a run.

All of it can be computed again, so a cache that is damaged or read-only costs only time.
"""

import json
import logging
import os
import shutil
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

import numpy as np

from sed.cache import cache_folder, digest, file_identity
from sed.formats.audio import AudioInfo, AudioSource
from sed.runtime.outputs import LEAST_SCORE, Outputs
from sed.runtime.postprocessing import PostProcessing

log = logging.getLogger(__name__)
FORMAT_VERSION = 1
PART_VALUES = 1 << 16
MANY_CLASSES = 64
DISK_BLOCK, CHECKSUM_BYTES = 4096, 4
# A file that has a byte for each block in use. Runs append to it, and so seldom list the folder.
TALLY = "tally"


class ScoreCache:
    """A file for each recording, named after its contents and `model`: all that decides the scores.

    Beyond `most_bytes`, those that were used longest ago make room. This run's own never do, or a
    large archive would push out its first files before a rerun got to them. What does not fit goes
    to `overflow`, if that is given.

    Of a model with many classes, nearly all scores are far below any threshold in use. They are
    stored as zeros, which changes no event of a median filter. The others keep every bit.
    """

    def __init__(
        self, model: object, rules: PostProcessing, most_bytes: float, overflow: Path | None = None
    ) -> None:
        many, own = len(rules.by_class) > MANY_CLASSES, rules.by_class.values()
        thinned = [many and r.filter == "median" and r.threshold >= LEAST_SCORE for r in own]
        self.floors, self.began = LEAST_SCORE * np.array(thinned), time.time() - 0.01
        self.model = digest([FORMAT_VERSION, model, self.floors.tolist()])
        self.home, self.overflow = cache_folder() / "scores", overflow
        self.folders = [self.home] * bool(most_bytes) + ([overflow] if overflow else [])
        self.most_bytes, self.is_full, self.hits = most_bytes, not most_bytes, set[AudioSource]()
        for path in overflow.glob("*") if overflow else ():
            if not path.name.startswith(self.model):
                path.unlink()

    def name_of(self, source: AudioSource) -> str:
        return f"{self.model}-{file_identity(source.path)}-{source.channel or 0}"

    def read(self, name: str) -> Iterator[tuple[Outputs, AudioInfo | None]]:
        """A recording in pieces, the last with its info. Nothing unless it is whole."""
        for path in filter(_is_whole, (folder / name for folder in self.folders)):
            with path.open("rb") as file:
                file.seek(CHECKSUM_BYTES)
                duration, rate, lost, has_frames, dtype, sizes = json.loads(file.readline())
                info = AudioInfo(duration, rate, tuple(map(tuple, lost)))
                for number, (shape, size) in enumerate(sizes, 1):
                    values = _unpacked(file.read(size), shape, dtype)
                    frames, proposals = (values, None) if has_frames else (None, values)
                    last = number == len(sizes)
                    yield Outputs(frames, proposals, np.zeros(0)), info if last else None
            return

    def store(self, name: str, content: IO[bytes], header: bytes) -> None:
        size = len(header) + content.tell()
        try:
            folder = self.home if self._make_room(size) else self.overflow
            if folder and shutil.disk_usage(_made(folder)).free > 2 * size:
                content.seek(0)
                checksum = _checksum(content, zlib.crc32(header))
                content.seek(0)
                # Half a file fails its checksum, and others go on reading one that is unlinked.
                (folder / name).unlink(missing_ok=True)
                with (folder / name).open("wb") as file:
                    file.write(checksum + header)
                    shutil.copyfileobj(content, file)
        except OSError as error:
            if not self.is_full:
                log.info("Scores are not kept in %s: %s", self.home, error)
            self.is_full = True

    def _make_room(self, size: int) -> bool:
        if self.is_full:
            return False
        with (_made(self.home) / TALLY).open("ab") as tally:
            wanted, used = _blocks(size), tally.tell()
            room = used * DISK_BLOCK + shutil.disk_usage(self.home).free
            most = min(self.most_bytes, room / 2) / DISK_BLOCK
            if used + wanted > most:
                tally.truncate(used := self._evict(0.9 * most - wanted))
            self.is_full = used + wanted > most
            tally.write(bytes(0 if self.is_full else wanted))
        if self.is_full and not self.overflow:
            log.info(
                "The cache of scores is full, so another threshold will run the network again for "
                "some files: a larger SED_CACHE_GB keeps all"
            )
        return not self.is_full

    def _evict(self, goal: float) -> int:
        """Returns the blocks that are left."""
        files = []
        for entry in os.scandir(self.home):
            with suppress(FileNotFoundError):
                if entry.name != TALLY:
                    files.append((entry.stat().st_mtime, _blocks(entry.stat().st_size), entry.path))
        used = sum(blocks for _, blocks, _ in files)
        for last_use, blocks, path in sorted(files):
            if used > goal and last_use < self.began:
                Path(path).unlink(missing_ok=True)
                used -= blocks
        return used


class ScoreWriter:
    """Takes one recording's pieces as they come, so memory does not grow with its length."""

    def __init__(self, cache: ScoreCache, name: str) -> None:
        self.cache, self.name = cache, name
        self.file = SpooledTemporaryFile(1 << 20)  # noqa: SIM115
        self.held: list[np.ndarray] = []
        self.sizes: list[tuple[tuple[int, ...], int]] = []
        self.waiting = 0

    def push(self, piece: Outputs, info: AudioInfo | None) -> None:
        """The last piece comes with the `info`."""
        has_frames = piece.frames is not None
        values = piece.frames if has_frames else piece.proposals
        assert values is not None
        self.held.append(values)
        self.waiting += values.size + 1
        if self.file.closed or (not info and self.waiting < PART_VALUES):
            return
        values, self.held, self.waiting = np.concatenate(self.held), [], 0
        kept = values >= (self.cache.floors if has_frames else 0)
        try:
            size = self.file.write(np.packbits(kept).tobytes() + values[kept].tobytes())
        except OSError:  # No room for temporary files.
            self.close()
            return
        self.sizes.append((values.shape, size))
        if info:
            facts = info.duration, info.sample_rate, info.lost, has_frames, values.dtype.str
            self.cache.store(self.name, self.file, f"{json.dumps([*facts, self.sizes])}\n".encode())
            self.close()

    def close(self) -> None:
        with suppress(OSError):
            self.file.close()


def _unpacked(content: bytes, shape: list[int], dtype: str) -> np.ndarray:
    """From a bit for each value that says if it is kept, and then those that are."""
    values = np.zeros(shape, dtype)
    bits = np.frombuffer(content, np.uint8, -(-values.size // 8))
    kept = np.unpackbits(bits, count=values.size).view(bool).reshape(shape)
    values[kept] = np.frombuffer(content[len(bits) :], dtype)
    return values


def _is_whole(path: Path) -> bool:
    """It also marks the file as used."""
    whole = False
    with suppress(OSError), path.open("rb") as file:
        whole = file.read(CHECKSUM_BYTES) == _checksum(file) and file.tell() > CHECKSUM_BYTES
        os.utime(path)
    return whole


def _checksum(file: IO[bytes], running: int = 0) -> bytes:
    while chunk := file.read(1 << 20):
        running = zlib.crc32(chunk, running)
    return running.to_bytes(CHECKSUM_BYTES)


def _blocks(size: int) -> int:
    return -(-size // DISK_BLOCK)


def _made(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder
