"""Writing files so that a crash or a second run cannot damage them."""

import errno
import hashlib
import json
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sed.errors import UserError

if TYPE_CHECKING:
    from filelock import FileLock


class NoSpaceError(UserError, OSError):
    """The disk or the user's quota is full, or the file is larger than the system allows."""


@contextmanager
def naming_full_disk(path: Path) -> Iterator[None]:
    """A write that fails names no file of its own."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise NoSpaceError(
            f"cannot write {path} ({error.strerror}): make room on that disk, and run again"
        ) from error


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a hidden name beside `path`; the file written there becomes `path` on success."""
    partial = path.with_name(f".partial-{os.getpid()}-{_short(path.name)}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with naming_full_disk(path):
            yield partial
            with partial.open("rb+") as written:
                os.fsync(written.fileno())
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _short(name: str) -> str:
    """Leaves room for a prefix within the 255 bytes that a name may have."""
    if len(encoded := os.fsencode(name)) <= 200:
        return name
    return hashlib.sha256(encoded).hexdigest()[:16] + Path(name).suffix[:16]


def remove_partials(folder: Path, name: str = "*") -> None:
    """Delete what killed writers left. Call it only while holding their lock."""
    for partial in folder.glob(f".partial-*-{_short(name)}"):
        partial.unlink()


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Like `atomic_path`, for a folder of derived files. The old folder is deleted."""
    partial = path.with_name(f".{path.name}.partial")
    old = path.with_name(f".{path.name}.old")
    if old.exists() and not path.exists():  # A run was killed between the two renames.
        old.rename(path)
    for leftover in partial, old:
        shutil.rmtree(leftover, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        with naming_full_disk(path):
            yield partial
        if path.exists():
            path.rename(old)
        partial.rename(path)
        shutil.rmtree(old, ignore_errors=True)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def carry_over(old: Path, new: Path, ours: Collection[Path] = ()) -> None:
    """Copy what the user put in the folder `old`: all that `new` lacks, but for `ours`."""
    for entry in old.glob("*"):
        target = new / entry.name
        if entry.is_dir() and not entry.is_symlink():
            if entry.name != "__pycache__":
                carry_over(entry, target, ours)
        elif entry not in ours and not target.exists():
            new.mkdir(parents=True, exist_ok=True)
            shutil.copy2(entry, target, follow_symlinks=False)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8", newline="\n")


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is not valid JSON: {error}") from error


def check_version(path: Path, found: object, supported: int) -> None:
    if not isinstance(found, int):
        raise UserError(f"{path} has no format_version: sed-recipes did not write it")
    if found > supported:
        raise UserError(
            f"{path} has format version {found}, and this release reads up to {supported}: "
            "upgrade sed-recipes"
        )


def move_aside(path: Path) -> Path:
    """Rename `path` to the first free `NAME.backupN`, and return that."""
    names = (path.with_name(f"{path.name}.backup{number}") for number in count(1))
    return path.rename(next(name for name in names if not name.exists()))


def lock_for(path: Path) -> "FileLock":
    """Entering it waits for any other writer of `path`. The lock dies with its process."""
    from filelock import FileLock  # Slow to import, and `detect` needs none.

    path.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(path.with_name(f".{_short(path.name)}.lock"))


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Be the only writer of `path`, or fail at once."""
    lock = lock_for(path)
    try:
        lock.acquire(blocking=False)
    except TimeoutError:
        raise UserError(f"another run is writing {path}: wait for it, or stop it") from None
    try:
        yield
    finally:
        lock.release()
