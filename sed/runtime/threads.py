"""Running several iterators at once, ahead of the thread that uses what they yield."""

import queue
import threading
from collections.abc import Generator, Iterable, Sequence
from typing import Any, TypeVar

from sed.runtime.hardware import usable_cores

Item = TypeVar("Item")
MOST_THREADS = 16  # More decode no faster than a network hears, and each holds a batch.


def interleaved(sources: Sequence[Iterable[Item]]) -> Generator[Item, None, None]:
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
