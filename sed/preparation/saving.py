"""Keeping data folders up to date without losing what the user changed in them.

Each folder holds a record of the files that preparation wrote, so that edits show.
"""

import hashlib
import logging
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from sed import __version__
from sed.cache import Artifact, file_identity
from sed.errors import UserError
from sed.files import (
    atomic_folder,
    carry_over,
    exclusive,
    move_aside,
    read_json,
    remove_partials,
    write_json,
    write_text,
)
from sed.formats.audio import as_source
from sed.formats.datadir import DataFolder, data_files
from sed.formats.text import a_few
from sed.preparation.build import build_sets, summary
from sed.preparation.corpus import Corpus
from sed.preparation.splitting import PLACEMENTS, Placements
from sed.progress import progress

log = logging.getLogger(__name__)
RECORD = ".prepared.json"


def prepare(
    corpus: Corpus, datadir: Path, jobs: int = 1, force: bool = False, fold: int = 0
) -> str:
    """Bring the sets in `datadir` up to date, and return their table."""
    with exclusive(datadir / "sets"):
        remove_partials(datadir)
        stamp = Artifact(datadir, RECORD, corpus=_describe(corpus, jobs))
        if stamp.is_current() and not any(map(_edited, _written_sets(datadir))):
            log.info("%s is up to date: skipped", datadir)
            return str(stamp.read()["summary"])
        placements = Placements.read(datadir)
        sets = build_sets(corpus, datadir, jobs, placements, fold)
        stamp.stamp.unlink(missing_ok=True)
        placements.write(datadir)
        _save(sets, datadir, force)
        files = [datadir / name / file for name in sets for file in _recorded(datadir / name)]
        if all(map(Path.exists, files)):
            stamp.notes["summary"] = summary(sets)
            stamp.save([*files, datadir / PLACEMENTS])
        return summary(sets)


def _save(sets: dict[str, DataFolder], datadir: Path, force: bool) -> None:
    wanted = {folder.path: data_files(folder) for folder in sets.values()}
    for path in _written_sets(datadir):
        wanted.setdefault(path, {})  # The corpus no longer has this set.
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
            for name in *_recorded(path), RECORD:
                (path / name).unlink(missing_ok=True)
            with suppress(OSError):  # It is backed up, or holds hidden files of the user's.
                path.rmdir()
        elif digests[path] != _present(path) or digests[path] != _recorded(path):
            with atomic_folder(path) as partial:
                for name, text in files.items():
                    write_text(partial / name, text)
                write_json(partial / RECORD, digests[path])
                carry_over(path, partial, [path / name for name in _recorded(path)])


def _back_up(path: Path) -> None:
    """Backups have a folder of their own, where nothing takes them for sets."""
    backup = path.parent / "backup" / path.name
    backup.parent.mkdir(exist_ok=True)
    if backup.exists():
        move_aside(backup)
    log.warning("%s: moved to %s", path, path.rename(backup))


def _digest(text: str) -> str:
    """The identity of a file that holds `text`."""
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _written_sets(datadir: Path) -> list[Path]:
    return [record.parent for record in datadir.glob(f"[!.]*/{RECORD}")]


def _recorded(path: Path) -> dict[str, str]:
    """Without a readable record, all of a folder's files count as the user's."""
    try:
        return dict(read_json(path / RECORD))
    except (FileNotFoundError, UserError, TypeError, ValueError):
        return {}


def _present(path: Path) -> dict[str, str]:
    return {
        file.name: file_identity(file) if file.is_file() else "folder"
        for file in path.glob("[!.]*")
    }


def _edited(path: Path) -> list[str]:
    """The files that the user changed or added. A deleted file is simply written again."""
    recorded = _recorded(path)
    return sorted(name for name, found in _present(path).items() if found != recorded.get(name))


def _describe(corpus: Corpus, jobs: int) -> list[object]:
    """Changes with the lists, the labels and the audio files."""
    sources = (one for subset in corpus.sets.values() for one in subset.audio.values())
    paths = list(filter(Path.is_file, dict.fromkeys(as_source(one).path for one in sources)))
    with ThreadPoolExecutor(jobs) as pool:
        found = progress(pool.map(file_identity, paths), "Checksums", total=len(paths), delay=1)
        identities = dict(zip(paths, found, strict=True))
    parts: list[object] = [__version__, corpus.merge, [*corpus.classes], [*corpus.unscored_classes]]
    parts += corpus.faults
    if isinstance(folds := corpus.folds, int):
        parts.append(folds)
    elif not all(isinstance(own, Mapping) for own in folds):
        raise UserError('each fold must map sets to their recordings, as in {"test": ids}')
    else:
        parts += [{name: sorted(own[name]) for name in own} for own in folds]
    for set_name, subset in corpus.sets.items():
        tables = [
            None if table is None else table.to_csv()
            for table in (subset.events, subset.segments, subset.annotated)
        ]
        parts += [set_name, repr(subset.tags), repr(subset.hold_out), [*subset.missing], tables]
        for name, source in subset.audio.items():
            path = as_source(source).path
            where = [repr(source), str(path.absolute())]
            parts.append([name, where, identities.get(path), corpus.origin(name)])
    return parts
