"""The network's outputs for recordings, kept between runs in the user's cache folder.

All of it can be computed again, so a cache that is damaged, busy or read-only costs time only.
"""

import json
import logging
import shutil
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sed.cache import cache_folder

log = logging.getLogger(__name__)
FILE_NAME = "scores.sqlite"
SAVE_BYTES, SAVE_SECONDS = 1 << 19, 1.0
TABLES = """
PRAGMA auto_vacuum = FULL;
PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS recordings (key TEXT PRIMARY KEY, used REAL, about TEXT);
CREATE INDEX IF NOT EXISTS by_use ON recordings (used);
CREATE TABLE IF NOT EXISTS parts (key TEXT, number INTEGER, content BLOB, UNIQUE (key, number));
"""


class ScoreCache:
    """A recording is numbered parts, and a note about them that is written last.

    Beyond `most_bytes`, those that were used longest ago make room. This run's own never do: an
    archive that is too large would else push out its first files before a rerun got to them.
    Any thread may ask. Writes are saved together, so that other runs are seldom locked out.
    """

    def __init__(self, most_bytes: float) -> None:
        self.path, self.lock = cache_folder() / FILE_NAME, threading.RLock()
        self.began = self.saved_at = time.time()
        self.most_bytes, self.is_full, self.works = most_bytes, False, True
        self._parts: list[tuple[str, int, bytes]] = []
        self._notes: dict[str, str | None] = {}
        self._waiting_bytes = 0
        with self._using():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.database = sqlite3.connect(self.path, timeout=2, check_same_thread=False)
            self.database.executescript(TABLES)
            room = self.path.stat().st_size + shutil.disk_usage(self.path).free
            self.most_bytes = min(most_bytes, room / 2)

    def about(self, key: str) -> Any:
        """None unless the whole recording was stored."""
        note = self._read("SELECT about FROM recordings WHERE key = ?", key)
        with suppress(TypeError, ValueError):
            return json.loads(note)

    def part(self, key: str, number: int) -> bytes:
        """Empty where it is gone."""
        content = self._read("SELECT content FROM parts WHERE key = ? AND number = ?", key, number)
        return content if isinstance(content, bytes) else b""

    def put(self, key: str, number: int, content: bytes, about: Any = None) -> None:
        """The last part comes with `about`."""
        with self.lock:
            if self.works and not self.is_full:
                self._parts.append((key, number, content))
                self._waiting_bytes += len(content)
                self.mark_used(key, about)

    def mark_used(self, key: str, about: Any) -> None:
        with self.lock:
            self._notes[key] = about and json.dumps(about)
            if self._waiting_bytes > SAVE_BYTES or time.time() - self.saved_at > SAVE_SECONDS:
                self._save()

    def close(self) -> None:
        self._save()
        if self.is_full:
            log.info(
                "The cache of scores is full at %.2g GB, so another threshold will run the network "
                "again for some files: a larger SED_CACHE_GB keeps all",
                self.most_bytes / 1e9,
            )
        with suppress(AttributeError):
            self.database.close()

    def _save(self) -> None:
        with self._using():
            parts, notes, self._parts, self._notes = self._parts, self._notes, [], {}
            size, self._waiting_bytes, self.saved_at = self._waiting_bytes, 0, time.time()
            if not self.works:
                return
            with self.database as database:
                used = [(self.saved_at, key) for key in notes]
                database.executemany("UPDATE recordings SET used = ? WHERE key = ?", used)
                if self._make_room(size):
                    rows = [(key, self.saved_at, note) for key, note in notes.items()]
                    database.executemany("REPLACE INTO recordings VALUES (?, ?, ?)", rows)
                    database.executemany("REPLACE INTO parts VALUES (?, ?, ?)", parts)
                elif parts:
                    self.is_full = True

    def _make_room(self, size: int) -> bool:
        execute = self.database.execute
        taken = (
            "SELECT (page_count - freelist_count) * page_size "
            "FROM pragma_page_count, pragma_freelist_count, pragma_page_size"
        )
        oldest = "SELECT key FROM recordings WHERE used < ? ORDER BY used LIMIT 1"
        while execute(taken).fetchone()[0] + size > self.most_bytes:
            if not (key := execute(oldest, [self.began]).fetchone()):
                return False
            execute("DELETE FROM recordings WHERE key = ?", key)
            execute("DELETE FROM parts WHERE key = ?", key)
        return True

    def _read(self, statement: str, *values: object) -> Any:
        with self._using():
            row = self.works and self.database.execute(statement, values).fetchone()
            return row[0] if row else None

    @contextmanager
    def _using(self) -> Iterator[None]:
        """After a fault, this run does without the cache."""
        with self.lock:
            try:
                yield
            except (sqlite3.Error, OSError) as error:
                self.works = False
                log.info(
                    "Scores are not kept for another run: cannot use %s (%s)", self.path, error
                )
                if type(error) is sqlite3.DatabaseError:  # The file is damaged.
                    with suppress(OSError):
                        self.path.unlink()
