"""What a file of detections does not say: its recordings, and what was listened for in them.

`detect` writes that as JSON, hidden beside the file. It also shows that the file is `detect`'s.
"""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from sed.errors import UserError
from sed.files import atomic_path, check_version, write_text
from sed.formats.audio import find_files
from sed.formats.recorders import Start

FORMAT_VERSION = 1
LONGEST_NAME = 200  # Bytes, which leave room for a suffix.


class DamagedManifestError(UserError):
    pass


class Listened(NamedTuple):
    """A recording. `name` is the end of `path`, and `start` is as the recording states it."""

    name: str
    path: Path
    duration: float
    start: Start
    lost: Sequence[tuple[float, float]] = ()
    """The stretches of damage, which were not heard."""
    channel: int | None = None
    identity: str = ""
    """Of its contents, in a file that is about it alone."""


@dataclass(frozen=True)
class Manifest:
    recordings: list[Listened]
    thresholds: dict[str, float | None]
    """For each class that was listened for. None where it is not one value, or is not known."""
    recorder_zone: str | None = None
    timezone: str | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    """The model, and the other options that decided the events."""
    root: Path | None = None
    """The folder that holds all of the run's inputs, from which `summarise` names the sites."""
    sha256: Sequence[str] = ()
    """Of the file, and then of any earlier one that a crash could have left in its place."""
    edited: bool = False


def hidden_beside(file: Path, suffix: str) -> Path:
    name = os.fsencode(file.name)
    stem = file.name if len(name) <= LONGEST_NAME else _sha256(name)
    return file.with_name(f".{stem}.{suffix}")


class Manifests:
    """Reads and writes them. Release 0.3.0's SQLite files, which it reads too, are opened once."""

    def __init__(self) -> None:
        self._ledgers: dict[Path, dict[bytes, Manifest]] = {}

    def of(self, file: Path) -> Manifest | None:
        path = hidden_beside(file, "manifest.json")
        found = _read(path) if path.is_file() else self._of_release_0_3(file.absolute())
        return found and replace(found, edited=_hashes(file).isdisjoint(found.sha256[:1]))

    def is_ours(self, file: Path) -> bool:
        """Whether `detect` wrote it, and nobody has edited it since."""
        found = self.of(file)
        return bool(found and (not found.edited or _hashes(file).intersection(found.sha256)))

    def write(self, file: Path, text: str, manifest: Manifest) -> None:
        """The manifest comes first, or a crash would leave a file that is not known for ours."""
        content, path = text.encode(), hidden_beside(file, "manifest.json")
        before = file.read_bytes() if file.exists() else None
        hashes = dict.fromkeys(_sha256(one) for one in (content, before) if one is not None)
        about = _as_text(replace(manifest, sha256=list(hashes)))
        if not (path.exists() and path.read_bytes() == about.encode()):
            write_text(path, about)
        if before != content:
            with atomic_path(file) as partial:
                partial.write_bytes(content)

    def _of_release_0_3(self, file: Path) -> Manifest | None:
        beside = file.with_name(f".{file.name}.detect.sqlite")
        for ledger in beside, *(folder / ".folder.detect.sqlite" for folder in file.parents):
            if ledger not in self._ledgers:
                self._ledgers[ledger] = _read_ledger(ledger) if os.path.isfile(ledger) else {}  # noqa: PTH113 (a name may be too long)
            if (known := self._ledgers[ledger]) and (
                found := known.get(bytes(file.relative_to(ledger.parent)))
            ):
                return found
        return None


def read_manifests(out: Path) -> dict[Path, Manifest]:
    """Of one file of detections, or of each in a folder at any depth. The oldest comes first."""
    manifests, files = Manifests(), find_files(out) if out.is_dir() else [out]
    found = [(file, manifest) for file in files if (manifest := manifests.of(file))]
    return dict(sorted(found, key=lambda pair: pair[0].stat().st_mtime_ns))


def written_by_detect(files: Iterable[Path]) -> set[Path]:
    """Those of `files` that are still as `detect` left them."""
    return set(filter(Manifests().is_ours, files))


def _as_text(manifest: Manifest) -> str:
    recordings = [
        one._asdict()
        | {"path": str(one.path), "start": one.start.time and one.start.time.isoformat()}
        | {"start_source": one.start.source}
        for one in manifest.recordings
    ]
    content = {"format_version": FORMAT_VERSION} | vars(manifest) | {"recordings": recordings}
    content["root"] = manifest.root and str(manifest.root)
    del content["edited"]
    return json.dumps(content, indent=1) + "\n"


def _read(path: Path) -> Manifest:
    try:
        content = json.loads(path.read_bytes())
        check_version(path, int(content.pop("format_version")), FORMAT_VERSION)
        recordings = []
        for one in content.pop("recordings"):
            start = _start(one["start"], one.pop("start_source"))
            recordings.append(Listened(**one | {"path": Path(one["path"]), "start": start}))
        root = content.pop("root", None)
        return Manifest(recordings, root=root and Path(root), **content)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise _damaged(path) from error


def _read_ledger(path: Path) -> dict[bytes, Manifest]:
    try:
        with closing(sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)) as database:
            notes = "SELECT file, mark, note, identity FROM notes LEFT JOIN origins USING (file)"
            rows = database.execute(notes).fetchall()
        found = {}
        for file, mark, text, identity in rows:
            note = json.loads(text)
            recordings = [
                Listened(name, Path(at), duration, _start(*start), identity=identity or "")
                for name, at, duration, *start in note["recordings"]
            ]
            found[file] = Manifest(recordings, dict.fromkeys(note["classes"]), sha256=[mark])
        return found
    except (sqlite3.Error, ValueError, LookupError) as error:
        raise _damaged(path) from error


def _damaged(path: Path) -> UserError:
    return DamagedManifestError(f"{path} is damaged: run the same `detect` again, or delete it")


def _start(time: str | None, source: str) -> Start:
    return Start(datetime.fromisoformat(time) if time else None, source)


def _hashes(file: Path) -> set[str]:
    """Release 0.3.0 hashed the name too."""
    content = file.read_bytes()
    return {_sha256(content), _sha256(os.fsencode(file.name) + b"/" + content)}


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
