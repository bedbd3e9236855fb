"""The switch between the fast path and the plain computation that it must equal."""

from collections.abc import Iterator
from contextlib import contextmanager

enabled = True


@contextmanager
def use(fast: bool) -> Iterator[None]:
    global enabled
    before, enabled = enabled, fast
    try:
        yield
    finally:
        enabled = before
