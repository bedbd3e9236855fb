"""Is this result up to date? Files count by their contents, never by their paths or times."""

import hashlib
import logging
import os
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from sed.errors import UserError
from sed.formats.files import digest, file_digest, move_aside, read_json, write_json
from sed.formats.memo import recall, remember

log = logging.getLogger(__name__)
FORMAT_VERSION = 2
CLOCK_TICK_NS = 20_000_000  # Two writes within one tick may leave the same times on a file.


def file_identity(path: Path) -> str:
    """`file_digest(path)`, without reading a file again that has not been written to since."""
    state = file_state(path)
    if known := recall(state):
        return known.decode()
    identity = file_digest(path)
    if abs(time.time_ns() - path.stat().st_ctime_ns) > CLOCK_TICK_NS:
        remember(state, identity.encode())
    return identity


def file_state(path: Path) -> str:
    """A key for what is remembered of a file. Any write changes it; moving its folder does not.

    Programs can set the modification time, but not the inode's change time. A block of the contents
    tells files apart on memory cards, which keep neither inodes nor change times.
    """
    with path.open("rb", buffering=0) as file:
        status = os.fstat(file.fileno())
        file.seek(status.st_size // 2)
        middle = hashlib.sha256(file.read(4096)).hexdigest()
    return digest([status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, middle])


class Stamp:
    """A small JSON file, written last, that says what a result was made of and which files it is.

        stamp = Stamp(out / "done.json", model=file_identity(weights), settings=settings)
        if not stamp.is_current():
            stamp.save(write_the_files())

    An input is anything that JSON can hold. The files lie in or below the stamp's folder.
    """

    def __init__(self, path: Path, /, **inputs: Any) -> None:
        self.path = path
        self.inputs = {name: digest(value) for name, value in inputs.items()}

    @classmethod
    def beside(cls, file: Path, /, **inputs: Any) -> "Stamp":
        """The hidden stamp of a result that is one file."""
        return cls(file.with_name(f".{file.name}.json"), **inputs)

    def read(self) -> Mapping[str, Any]:
        """What was saved. A stamp that is absent, damaged or of another format is empty."""
        try:
            saved = read_json(self.path)
            usable = saved["format_version"] == FORMAT_VERSION and saved.pop("sum") == digest(saved)
        except (FileNotFoundError, UserError, KeyError, TypeError):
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
        return {self.path.parent / name: identity for name, identity in saved.items()}

    def save(self, files: Iterable[Path], **notes: Any) -> None:
        """`read` gives the notes back."""
        home = self.path.parent
        identities = {path.relative_to(home).as_posix(): file_identity(path) for path in files}
        saved = {"format_version": FORMAT_VERSION, "inputs": self.inputs, "files": identities}
        write_json(self.path, saved | notes | {"sum": digest(saved | notes)})

    def keep_edits(self, outputs: Iterable[Path] = ()) -> None:
        """Before a result is made again, move aside what the user may have written.

        That is any of its files that has changed, and any of `outputs` that it does not list.
        """
        listed = self.files()
        for path in *self.changed_files(), *(path for path in outputs if path not in listed):
            if path.exists():
                log.warning("%s may hold your changes: moved to %s", path, move_aside(path).name)
