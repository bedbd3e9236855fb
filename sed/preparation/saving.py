"""Keeping data folders up to date without losing what the user changed in them.

Each folder holds a record of the files that preparation wrote, so that edits show.
"""

import hashlib
import logging
import shutil
from pathlib import Path

from sed import __version__
from sed.errors import UserError
from sed.formats.audio import as_source
from sed.formats.datadir import DataFolder, data_files
from sed.formats.files import (
    atomic_folder,
    digest,
    exclusive,
    move_aside,
    read_json,
    remove_partials,
    write_json,
    write_text,
)
from sed.formats.text import a_few
from sed.preparation.build import build_sets, summary
from sed.preparation.corpus import Corpus

log = logging.getLogger(__name__)
RECORD = ".prepared.json"


def prepare(corpus: Corpus, datadir: Path, jobs: int = 1, force: bool = False) -> str:
    """Bring the sets in `datadir` up to date, and return their table."""
    with exclusive(datadir / "sets"):
        remove_partials(datadir)
        inputs, mark = _fingerprint(corpus), datadir / RECORD
        done = read_json(mark) if mark.exists() else {}
        if done.get("inputs") == inputs and all(
            _is_intact(datadir / name) for name in done["sets"]
        ):
            log.info("%s is up to date: skipped", datadir)
            return str(done["summary"])
        sets = build_sets(corpus, datadir, jobs)
        mark.unlink(missing_ok=True)
        _save(sets, datadir, force)
        write_json(mark, {"inputs": inputs, "sets": list(sets), "summary": summary(sets)})
        return summary(sets)


def _save(sets: dict[str, DataFolder], datadir: Path, force: bool) -> None:
    wanted = {folder.path: data_files(folder) for folder in sets.values()}
    for record in datadir.glob(f"[!.]*/{RECORD}"):
        wanted.setdefault(record.parent, {})  # The corpus no longer has this set.
    digests = {
        path: {name: _digest(text) for name, text in files.items()}
        for path, files in wanted.items()
    }
    edits = {path: _edited(path) for path in wanted}
    for path, edited in edits.items():
        if edited and not force and digests[path] != _recorded(path):
            raise UserError(
                f"{path} is out of date, but has your own changes ({a_few(edited)}): "
                f"--force true moves it to {datadir / 'backup'} and writes it anew"
            )
    for path, files in wanted.items():
        if edits[path] and not force:
            log.warning(
                "%s: keeping your changes to %s, which the table omits", path, a_few(edits[path])
            )
            continue
        if edits[path]:
            _back_up(path)
        if not files:
            log.info("%s: removed, as the corpus no longer has it", path)
            shutil.rmtree(path, ignore_errors=True)
        elif digests[path] != _present(path) or digests[path] != _recorded(path):
            with atomic_folder(path) as partial:
                for name, text in files.items():
                    write_text(partial / name, text)
                write_json(partial / RECORD, digests[path])


def _back_up(path: Path) -> None:
    """Backups have a folder of their own, where nothing takes them for sets."""
    backup = path.parent / "backup" / path.name
    backup.parent.mkdir(exist_ok=True)
    if backup.exists():
        move_aside(backup)
    log.warning("%s: moved to %s", path, path.rename(backup))


def _digest(text: str | bytes) -> str:
    return hashlib.sha256(text.encode() if isinstance(text, str) else text).hexdigest()[:16]


def _recorded(path: Path) -> dict[str, str]:
    return read_json(path / RECORD) if (path / RECORD).exists() else {}


def _present(path: Path) -> dict[str, str]:
    return {
        file.name: _digest(file.read_bytes()) if file.is_file() else "folder"
        for file in path.glob("[!.]*")
    }


def _edited(path: Path) -> list[str]:
    """The files that the user changed or added. A deleted file is simply written again."""
    recorded = _recorded(path)
    return sorted(name for name, found in _present(path).items() if found != recorded.get(name))


def _is_intact(path: Path) -> bool:
    return bool(_recorded(path)) and _present(path) == _recorded(path)


def _fingerprint(corpus: Corpus) -> str:
    """Changes with the lists, the labels and the audio files, without opening the last."""
    parts: list[object] = [__version__, corpus.merge, [*corpus.classes], [*corpus.unscored_classes]]
    parts += corpus.faults
    for set_name, subset in corpus.sets.items():
        tables = [
            None if table is None else table.to_csv() for table in (subset.events, subset.segments)
        ]
        parts += [set_name, repr(subset.tags), repr(subset.hold_out), [*subset.missing], tables]
        for name, source in subset.audio.items():
            path = as_source(source).path.absolute()
            stamp = (path.stat().st_size, path.stat().st_mtime_ns) if path.exists() else None
            parts.append([name, repr(source), str(path), stamp, corpus.origin(name)])
    return digest(parts)
