"""Small facts about files, remembered between runs in the user's cache folder.

All of it can be computed again, so a cache that is damaged, busy or read-only costs time only.
"""

import os
import sqlite3
import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path


def recall(key: str) -> bytes | None:
    row = _execute("SELECT value FROM memo WHERE key = ?", key)
    return row[0] if row else None


def remember(key: str, value: bytes) -> None:
    _execute("REPLACE INTO memo VALUES (?, ?)", key, value)


def _execute(statement: str, *values: object) -> tuple[bytes] | None:
    home = os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser()
    path = Path(home, "sed-recipes", "files.sqlite")
    try:
        return (
            _connect(path, os.getpid(), threading.get_ident()).execute(statement, values).fetchone()
        )
    except (sqlite3.OperationalError, OSError):
        return None
    except sqlite3.DatabaseError:  # The file is damaged.
        _connect.cache_clear()
        with suppress(OSError):
            path.unlink()
        return None


@lru_cache(maxsize=64)
def _connect(path: Path, process: int, thread: int) -> sqlite3.Connection:
    """A connection must not pass between processes, or be shared by running threads."""
    path.parent.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(path, timeout=1, isolation_level=None, check_same_thread=False)
    database.execute("PRAGMA synchronous = OFF")
    database.execute("CREATE TABLE IF NOT EXISTS memo (key TEXT PRIMARY KEY, value BLOB)")
    return database
