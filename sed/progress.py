"""Progress bars, which are drawn on a terminal and never in a log."""

import logging
import os
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, TextIO

from tqdm import tqdm

log = logging.getLogger(__name__)
LOG_SECONDS = 60


@cache
def _opened(name: str) -> TextIO:
    return Path(name).open("w")


def _terminal() -> TextIO:
    """A recipe pipes standard error into a log, and names its own terminal in SED_TERMINAL."""
    name = os.environ.get("SED_TERMINAL", "")
    return _opened(name) if os.access(name, os.W_OK) else sys.stderr


def progress(items: Iterable[Any] | None, title: str, show: bool = True, **options: Any) -> tqdm:
    shown = show and _terminal().isatty()
    return tqdm(
        items,
        title,
        file=_terminal(),
        disable=not shown,
        leave=False,
        dynamic_ncols=True,
        **options,
    )


class _LogLines:
    """A file for tqdm, in which each state of the bar becomes a line of the log."""

    def write(self, text: str) -> None:
        if text.strip():
            log.info("%s", text.strip())


def logged_progress(items: Iterable[Any] | None, title: str, **options: Any) -> tqdm:
    """For work that takes hours: a bar on a terminal, and without one a line a minute."""
    if _terminal().isatty():
        return progress(items, title, **options)
    return tqdm(
        items,
        title,
        file=_LogLines(),
        bar_format="{desc}: {n_fmt} of {total_fmt}, {remaining} left{postfix}",
        position=0,
        miniters=1,
        mininterval=LOG_SECONDS,
        delay=LOG_SECONDS,
        **options,
    )
