"""SIGTERM and Ctrl-C become a request that the loop answers after saving."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

SIGNALS = signal.SIGINT, signal.SIGTERM


@contextmanager
def deferred_signals() -> Iterator[list[int]]:
    """Yield the list to which signals are added as they come."""
    caught: list[int] = []
    before = [signal.signal(number, lambda got, _: caught.append(got)) for number in SIGNALS]
    try:
        yield caught
    finally:
        for number, handler in zip(SIGNALS, before, strict=True):
            signal.signal(number, handler)


def ignore_signals(worker: int) -> None:
    """For loader workers, which get the signal too but must outlive the save."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)
