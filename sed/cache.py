"""Derived files: what they were made from, and whether they must be made again.

Files count by their contents, never by their paths or times.
"""

import hashlib
import json
import logging
import os
import sqlite3
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from sed.errors import UserError
from sed.files import (
    atomic_folder,
    atomic_path,
    carry_over,
    lock_for,
    move_aside,
    read_json,
    remove_partials,
    write_json,
)

log = logging.getLogger(__name__)
FORMAT_VERSION = 2
# A write through a memory map changes no time of a file whose page is not yet back on the disk.
SETTLED_SECONDS = 60


class Artifact:
    """A derived file or folder. Its stamp, a JSON file, has hashes of its inputs and its files.

        scores = Artifact(out / "scores.npz", model=file_identity(weights), settings=settings)
        with scores.building() as partial:
            if partial:  # None if it is up to date.
                np.savez(partial, ...)

    An input is anything that JSON can hold. A file's stamp lies hidden beside it. For a folder,
    `stamp` names the stamp within it.
    """

    def __init__(self, path: Path, stamp: str = "", /, **inputs: Any) -> None:
        self.path, self.is_folder = path, bool(stamp)
        self.stamp = path / stamp if stamp else path.with_name(f".{path.name}.json")
        self.inputs = {name: digest(value) for name, value in inputs.items()}
        self.notes: dict[str, Any] = {}
        """Saved with the stamp; `read` gives them back."""

    @contextmanager
    def building(self, force: bool = False, keep_edits: bool = True) -> Iterator[Path | None]:
        """Wait for any other writer. Yield None if it is up to date, and else where to write it.

        What is written there takes its place only if the block succeeds. Files that the user added
        to a folder stay, and edited ones are moved aside, unless `keep_edits` is off.
        """
        with lock_for(self.path):
            if not force and self.is_current():
                yield None
            elif self.is_folder:
                with atomic_folder(self.path) as partial:
                    yield partial
                    made = sorted(filter(Path.is_file, partial.rglob("*")))
                    if keep_edits:
                        places = {self.path / file.relative_to(partial): file for file in made}
                        self.keep_edits(old for old, new in places.items() if _differ(old, new))
                    self._write(partial / self.stamp.name, made)
                    carry_over(self.path, partial, self.files())
            else:
                remove_partials(self.path.parent, self.path.name)
                with atomic_path(self.path) as partial:
                    yield partial
                    if keep_edits:
                        self.keep_edits([self.path])
                self.save([self.path])

    @contextmanager
    def rewriting(self, files: Iterable[Path]) -> Iterator[None]:
        """For `files` that are written in place, in a folder that has other work in it too."""
        self.keep_edits(files := list(files))
        try:
            yield
        except BaseException:  # What a failed run wrote is ours too, though it is not up to date.
            with suppress(OSError):
                Artifact(self.path, self.stamp.name).save(filter(Path.exists, files))
            raise
        self.save(filter(Path.exists, files))

    def read(self) -> Mapping[str, Any]:
        """The stamp. One that is absent, damaged or of another format is empty."""
        try:
            saved = read_json(self.stamp)
            usable = saved["format_version"] == FORMAT_VERSION and saved.pop("sum") == digest(saved)
        except (FileNotFoundError, NotADirectoryError, UserError, KeyError, TypeError):
            return {}
        return saved if usable else {}

    def is_current(self) -> bool:
        return bool(self.read()) and not self.changed_inputs() and not self.changed_files()

    def changed_inputs(self) -> list[str]:
        saved = self.read().get("inputs", {})
        return [name for name, value in self.inputs.items() if saved.get(name) != value]

    def changed_files(self) -> list[Path]:
        """Those that are gone, damaged or edited."""
        return [
            path
            for path, identity in self.files().items()
            if not path.is_file() or file_identity(path) != identity
        ]

    def files(self) -> dict[Path, str]:
        saved = self.read().get("files", {})
        return {self.stamp.parent / name: identity for name, identity in saved.items()}

    def keep_edits(self, outputs: Iterable[Path] = ()) -> None:
        """Move aside its files that have changed, and any of `outputs` that it does not list."""
        listed = self.files()
        edited = [*self.changed_files(), *(path for path in outputs if path not in listed)]
        if moved := [(path, move_aside(path)) for path in edited if path.exists()]:
            (first, backup), more = moved[0], f", as were {len(moved) - 1} more" * (len(moved) > 1)
            log.warning("%s may hold your changes: moved to %s%s", first, backup.name, more)

    def save(self, files: Iterable[Path]) -> None:
        """Artifact `files`, which this process has just written, as made from the inputs."""
        self._write(self.stamp, files)

    def _write(self, stamp: Path, files: Iterable[Path]) -> None:
        identities = {
            path.relative_to(stamp.parent).as_posix(): file_identity(path, ours=True)
            for path in files
        }
        saved = {"format_version": FORMAT_VERSION, "inputs": self.inputs, "files": identities}
        write_json(stamp, saved | self.notes | {"sum": digest(saved | self.notes)})


def digest(content: Any) -> str:
    """A short hash of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def file_identity(path: Path, ours: bool = False) -> str:
    """A short hash of all of a file's bytes. It is remembered until the file is written to.

    A file that changed a moment ago is read each time, unless it is `ours`: written here.
    """
    with path.open("rb", buffering=0) as file:
        # Programs can set the modification time, but not the inode's change time. A block of the
        # contents tells files apart on memory cards, which keep neither inodes nor change times.
        status = os.fstat(file.fileno())
        file.seek(status.st_size // 2)
        middle = hashlib.sha256(file.read(4096)).hexdigest()
        times = status.st_mtime_ns, status.st_ctime_ns
        if known := recall(key := digest([status.st_ino, status.st_size, *times, middle])):
            return known.decode()
        file.seek(0)
        identity = hashlib.file_digest(file, "sha256").hexdigest()[:16]
    if abs(time.time() - status.st_ctime) > (0.02 if ours else SETTLED_SECONDS):
        remember(key, identity.encode())
    return identity


def _differ(old: Path, new: Path) -> bool:
    return not old.is_file() or file_identity(old) != file_identity(new)


def code_identity(folder: Path) -> dict[str, str]:
    """Of the Python files in `folder`, such as a model's `code/`. Empty where there are none."""
    files = sorted(folder.rglob("*.py"))
    return {path.relative_to(folder).as_posix(): file_identity(path) for path in files}


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser(), "sed-recipes")


def recall(key: str) -> bytes | None:
    """A small fact that was remembered. A cache that is damaged, busy or read-only has none."""
    row = _execute("SELECT value FROM memo WHERE key = ?", key)
    return row[0] if row else None


def remember(key: str, value: bytes) -> None:
    _execute("REPLACE INTO memo VALUES (?, ?)", key, value)


def _execute(statement: str, *values: object) -> tuple[bytes] | None:
    path = cache_folder() / "files.sqlite"
    try:
        database = _connect(path, os.getpid(), threading.get_ident())
        return database.execute(statement, values).fetchone()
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
