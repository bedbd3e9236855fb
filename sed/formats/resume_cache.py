"""What `detect` remembers beside its output: finished recordings, and which files it wrote."""

import hashlib
import json
import sqlite3
from collections.abc import Iterable
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

from sed.errors import UserError
from sed.formats.files import atomic_path

FOLDER_LEDGER = ".folder.detect.sqlite"


def ledger_of(table: Path) -> Path:
    return table.with_name(f".{table.name}.detect.sqlite")


class ResumeCache:
    def __init__(self, path: Path | None) -> None:
        """Without a `path` nothing outlasts the run."""
        self.path = path
        try:
            self.database = sqlite3.connect(path or ":memory:", isolation_level=None)
            self.database.execute("CREATE TABLE IF NOT EXISTS results (key PRIMARY KEY, value)")
            self.database.execute("CREATE TABLE IF NOT EXISTS written (file PRIMARY KEY)")
        except sqlite3.Error as error:
            raise UserError(
                f"cannot use {path} ({error}): delete it, or take another --out"
            ) from error

    def result(self, key: str) -> Any:
        row = self.database.execute("SELECT value FROM results WHERE key = ?", [key]).fetchone()
        return row and json.loads(row[0])

    def remember(self, key: str, value: Any) -> None:
        self.database.execute("REPLACE INTO results VALUES (?, ?)", [key, json.dumps(value)])

    def check_replaceable(self, path: Path) -> None:
        """Only a file that we wrote, and that nobody has edited since, may be replaced."""
        if not path.exists():
            return
        query = "SELECT 1 FROM written WHERE file = ?"
        if not self.database.execute(query, [_mark(path, path.read_bytes())]).fetchone():
            raise UserError(
                f"{path} exists, and is not as `detect` left it: move it, or take another --out"
            )

    def write(self, path: Path, content: bytes) -> None:
        self.check_replaceable(path)
        self.database.execute("REPLACE INTO written VALUES (?)", [_mark(path, content)])
        with atomic_path(path) as partial:
            partial.write_bytes(content)

    def close(self) -> None:
        self.database.close()


def written_by_detect(files: Iterable[Path]) -> set[Path]:
    """Those of `files` that are still as `detect` left them."""

    @cache
    def marks_in(ledger: Path) -> set[str]:
        if not ledger.is_file():
            return set()
        try:
            with closing(sqlite3.connect(f"{ledger.as_uri()}?mode=ro", uri=True)) as database:
                return {mark for (mark,) in database.execute("SELECT file FROM written")}
        except sqlite3.Error as error:
            raise UserError(f"cannot read {ledger} ({error}): delete it") from error

    def is_ours(file: Path) -> bool:
        ledgers = [ledger_of(file), *(folder / FOLDER_LEDGER for folder in file.parents)]
        known = filter(None, map(marks_in, ledgers))
        return any(_mark(file, file.read_bytes()) in marks for marks in known)

    return {file for file in files if is_ours(file.absolute())}


def _mark(path: Path, content: bytes) -> str:
    return hashlib.sha256(bytes(Path(path.name)) + b"/" + content).hexdigest()
