"""Progress bars, drawn on a terminal and never in a log."""

import os
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any, TextIO

from tqdm import tqdm


@cache
def _terminal() -> TextIO:
    """A recipe pipes standard error into a log, and names its own terminal in SED_TERMINAL."""
    name = os.environ.get("SED_TERMINAL", "")
    return Path(name).open("w") if os.access(name, os.W_OK) else sys.stderr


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
