"""What `detect` remembers beside its output: finished recordings, and which files it wrote."""

import hashlib
import json
import math
import os
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from sed.cache import file_identity
from sed.errors import UserError
from sed.files import NoSpaceError, atomic_path

FOLDER_LEDGER = ".folder.detect.sqlite"


def ledger_of(table: Path) -> Path:
    return table.with_name(f".{table.name}.detect.sqlite")


class Origin(NamedTuple):
    """The recording that a file of results is about."""

    path: Path
    identity: str


class ResumeCache:
    """Any thread may ask it. Results are saved together, so a crash loses the last second's."""

    def __init__(self, path: Path) -> None:
        self.path, self.saved_at, self.lock = path, -math.inf, threading.RLock()
        with self._using():
            self.database = sqlite3.connect(path, check_same_thread=False)
        self._execute("CREATE TABLE IF NOT EXISTS results (key PRIMARY KEY, value)")
        self._execute("CREATE TABLE IF NOT EXISTS written (file PRIMARY KEY)")
        self._execute("CREATE TABLE IF NOT EXISTS origins (file PRIMARY KEY, path, identity)")
        self._execute("CREATE TABLE IF NOT EXISTS notes (file PRIMARY KEY, mark, note)")

    def result(self, name: str, inputs: str) -> Any:
        """A recording has one result, the last. It counts if it was made from these `inputs`."""
        row = self._execute("SELECT value FROM results WHERE key = ?", os.fsencode(name))
        return row and json.loads(row[0]).get(inputs)

    def remember(self, name: str, inputs: str, value: Any) -> None:
        row = os.fsencode(name), json.dumps({inputs: value})
        self._execute("REPLACE INTO results VALUES (?, ?)", *row)
        self.save(unless_within=1.0)

    def save(self, unless_within: float = 0.0) -> None:
        if time.monotonic() - self.saved_at >= unless_within:
            with self._using():
                self.database.commit()
            self.saved_at = time.monotonic()

    def check_replaceable(self, path: Path, recording: Path | None = None) -> None:
        """Only a file that we wrote, and that nobody has edited since, may be replaced.

        One recording's file is replaced only for that `recording`, wherever it has been moved.
        """
        if not path.exists():
            return
        if not self._execute(
            "SELECT 1 FROM written WHERE file = ?", _mark(path, path.read_bytes())
        ):
            raise UserError(
                f"{path} exists, and is not as `detect` left it: move it, or take another --out"
            )
        origin = self._execute(
            "SELECT path, identity FROM origins WHERE file = ?", self._name(path)
        )
        if not (recording and origin and recording.is_file()) or origin[0] == bytes(recording):
            return
        if origin[1] != file_identity(recording):
            raise UserError(
                f"{path} holds the events of {os.fsdecode(origin[0])}, and would be replaced by "
                f"those of {recording}: take another --out, or give both inputs in one command"
            )

    def write(self, path: Path, content: bytes, note: Any, origin: Origin | None = None) -> None:
        """`note` is for `notes_on`."""
        self.check_replaceable(path)
        mark = _mark(path, content)
        self._execute("REPLACE INTO written VALUES (?)", mark)
        self._execute(
            "REPLACE INTO notes VALUES (?, ?, ?)", self._name(path), mark, json.dumps(note)
        )
        if origin:
            row = self._name(path), bytes(origin.path), origin.identity
            self._execute("REPLACE INTO origins VALUES (?, ?, ?)", *row)
        if not (path.exists() and path.read_bytes() == content):
            self.save()  # First, or a crash would leave a file that we do not know for ours.
            with atomic_path(path) as partial:
                partial.write_bytes(content)

    def close(self) -> None:
        with closing(self.database):
            self.save()

    def _name(self, path: Path) -> bytes:
        return bytes(path.relative_to(self.path.parent))

    def _execute(self, statement: str, *values: object) -> Any:
        with self._using():
            return self.database.execute(statement, values).fetchone()

    @contextmanager
    def _using(self) -> Iterator[None]:
        try:
            with self.lock:
                yield
        except sqlite3.Error as error:
            if error.sqlite_errorname.startswith(("SQLITE_FULL", "SQLITE_IOERR")):
                raise NoSpaceError(
                    f"cannot write {self.path} ({error}): make room on that disk, and run again"
                ) from error
            raise UserError(
                f"cannot use {self.path} ({error}): delete it, or take another --out"
            ) from error


def written_by_detect(files: Iterable[Path]) -> set[Path]:
    """Those of `files` that are still as `detect` left them."""

    @cache
    def marks_in(ledger: Path) -> set[str]:
        return {mark for (mark,) in _rows(ledger, "written")}

    def is_ours(file: Path) -> bool:
        ledgers = [ledger_of(file), *(folder / FOLDER_LEDGER for folder in file.parents)]
        known = filter(None, map(marks_in, ledgers))
        return any(_mark(file, file.read_bytes()) in marks for marks in known)

    return {file for file in files if is_ours(file.absolute())}


def notes_on(out: Path) -> dict[Path, Any]:
    """What `detect` noted of a table that is as it left it, or of each file still in a folder."""
    if out.is_dir():
        rows = _rows(out.absolute() / FOLDER_LEDGER, "notes")
        notes = {out / os.fsdecode(name): note for name, _, note in rows}
        return {file: json.loads(notes[file]) for file in sorted(notes) if file.is_file()}
    for _, mark, note in _rows(ledger_of(out.absolute()), "notes"):
        if mark == _mark(out, out.read_bytes()):
            return {out: json.loads(note)}
    return {}


def _rows(ledger: Path, table: str) -> list[Any]:
    if not ledger.is_file():
        return []
    try:
        with closing(sqlite3.connect(f"{ledger.as_uri()}?mode=ro", uri=True)) as database:
            is_there = database.execute(f"PRAGMA table_info({table})").fetchone()
            return database.execute(f"SELECT * FROM {table}").fetchall() if is_there else []
    except sqlite3.Error as error:
        raise UserError(f"cannot read {ledger} ({error}): delete it") from error


def _mark(path: Path, content: bytes) -> str:
    return hashlib.sha256(bytes(Path(path.name)) + b"/" + content).hexdigest()
