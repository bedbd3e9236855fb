"""Many recordings to batches of windows. Other threads decode while the caller runs the network.

Which windows meet in a batch depends on neither the timing nor the number of cores.
"""

import queue
import threading
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol, TypeVar

import numpy as np

from sed.errors import UserError
from sed.formats.audio import AudioInfo, AudioSource, Recording, warn_of_damage
from sed.formats.audio.samples import ToMono
from sed.runtime.hardware import usable_cores
from sed.runtime.outputs import Outputs
from sed.runtime.predictor import Predictor
from sed.runtime.score_cache import ScoreCache
from sed.runtime.windows import Window

GROUP_BYTES = 1 << 23  # Of the files that one thread takes in a row,
GROUP_FILES = 256  # and their number.
MOST_THREADS = 16  # More decode no faster than a network hears, and each holds a batch.
Item = TypeVar("Item")


class Samples(Protocol):
    """A recording that is no file, such as an array or one of a dump."""

    @property
    def sample_rate(self) -> float: ...

    def blocks(self) -> Iterator[np.ndarray]:
        """Float32 (frames, channels)."""


Recordings = Mapping[str, AudioSource | Samples]
# A recording's name; a window, outputs from the cache, or a fault; the info, with the last of them;
# and the name under which the cache is to store its outputs.
Step = tuple[str, Window | Outputs | str, AudioInfo | None, str | None]


def batches_of(
    recordings: Recordings, predictor: Predictor, cache: ScoreCache | None
) -> Generator[list[Step], None, None]:
    """Each recording's steps come in order. So do the recordings, if they are no files."""

    def batches(names: list[str]) -> Iterator[list[Step]]:
        batch: list[Step] = []
        for name in names:
            for step in _steps(name, recordings[name], predictor, cache):
                if not isinstance(step[1], Window):  # It waits only for its own windows.
                    if any(other[0] == name for other in batch):
                        yield batch
                        batch = []
                    yield [step]
                    continue
                batch.append(step)
                if len(batch) == predictor.backend.batch_size:
                    yield batch
                    batch = []
        yield batch

    return _interleaved(list(map(batches, _groups(recordings))))


def _steps(
    name: str, source: AudioSource | Samples, predictor: Predictor, cache: ScoreCache | None
) -> Iterator[Step]:
    try:
        key = info = None
        if cache and cache.folders and isinstance(source, AudioSource) and source.path.is_file():
            written = source.path.stat().st_ctime_ns
            for outputs, info in cache.read(key := cache.name_of(source)):
                yield name, outputs, info, None
            if info:
                cache.hits.add(source)
                warn_of_damage(source, info.lost)
                return
        recording = Recording(source) if isinstance(source, AudioSource) else source
        mono = ToMono(recording.sample_rate, predictor.system.sample_rate)
        for window in predictor.windows(mono.convert(recording.blocks())):
            if window.last:
                lost = recording.lost if isinstance(recording, Recording) else ()
                info = AudioInfo(mono.seconds, round(recording.sample_rate), lost)
                if key and isinstance(source, AudioSource):  # It may still be being recorded.
                    key = key if source.path.stat().st_ctime_ns == written else None
            yield name, window, info, key
    except (UserError, OSError) as error:
        yield name, str(error), None, None


def _groups(recordings: Recordings) -> Iterator[list[str]]:
    group, size, files = [], 0, 0
    for name, source in recordings.items():
        group.append(name)
        if isinstance(source, AudioSource):
            files += 1
            with suppress(OSError):  # Opening it will say what is wrong.
                size += source.path.stat().st_size
        if size >= GROUP_BYTES or files == GROUP_FILES:
            yield group
            group, size, files = [], 0, 0
    if group:
        yield group


def _interleaved(sources: Sequence[Iterable[Item]]) -> Generator[Item, None, None]:
    """The items of all sources, each source's in order. Closing this stops the threads."""
    count = min(usable_cores(), MOST_THREADS, len(sources))
    remaining, stopped = iter(sources), threading.Event()
    ready: queue.Queue[tuple[bool, Any]] = queue.Queue(1)

    def work() -> None:
        """Puts (True, item) for each item, and lastly (False, what went wrong, if anything)."""
        fault = None
        try:
            for item in (item for source in remaining for item in source):
                if stopped.is_set():
                    break
                ready.put((True, item))
        except BaseException as error:
            fault = error
        ready.put((False, fault))

    for _ in range(count):
        threading.Thread(target=work, daemon=True).start()
    try:
        while count:
            is_item, content = ready.get()
            count -= not is_item
            if is_item:
                yield content
            elif content:
                raise content
    finally:
        stopped.set()
        while count:
            count -= not ready.get()[0]
