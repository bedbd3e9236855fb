"""SIGTERM and Ctrl-C become a request that the loop answers after saving."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

Result = TypeVar("Result")
SIGNALS = signal.SIGINT, signal.SIGTERM


class Abandoned(BaseException):
    """Not an Exception, so that the work which it ends cannot catch it by mistake."""


class StopRequest:
    def __init__(self) -> None:
        self.signal_number = 0
        self._abandon = False

    def receive(self, number: int, _frame: object) -> None:
        self.signal_number = self.signal_number or number
        if self._abandon:
            self._abandon = False
            raise Abandoned

    def unless_stopped(self, work: Callable[[], Result]) -> Result | None:
        """Do `work`, but drop it as soon as a signal comes. It must change no saved state."""
        try:
            try:
                self._abandon = True
                return None if self.signal_number else work()
            finally:
                self._abandon = False
        except Abandoned:
            return None


@contextmanager
def deferred_signals() -> Iterator[StopRequest]:
    request = StopRequest()
    before = [signal.signal(number, request.receive) for number in SIGNALS]
    try:
        yield request
    finally:
        for number, handler in zip(SIGNALS, before, strict=True):
            signal.signal(number, handler)


def ignore_signals(worker: int) -> None:
    """For loader workers, which get the signal too but must outlive the save."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)
