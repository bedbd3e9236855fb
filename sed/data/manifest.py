"""Which shards of the dump a data folder uses. Asking needs neither pandas nor the audio.

A shard is named by the contents of its files, wherever they lie, and any set that has them uses it.
"""

from __future__ import annotations

import fcntl
import logging
import os
import re
import weakref
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Self

from sed import __version__
from sed.cache import Artifact, digest, file_identity, recall, remember
from sed.errors import UserError
from sed.files import lock_for

if TYPE_CHECKING:
    from sed.formats.audio import AudioSource
    from sed.formats.datadir import DataFolder

log = logging.getLogger(__name__)
FORMAT_VERSION = 2
SHARD_SECONDS = 900
SHARD_FILE = re.compile(r"\.?([0-9a-f]{16})\.(.+\.)?h5(\.json|\.lock)?")
MANIFESTS, READERS = ".claims", ".readers.lock"


class DumpManifest:
    """Of one set at one rate. Its hash of an audio file stands in for one that is gone."""

    def __init__(self, data: Path, dumpdir: Path, sample_rate: int) -> None:
        self.data, self.dumpdir, self.sample_rate = data, dumpdir, sample_rate
        self.home = dumpdir / str(sample_rate)
        self.place = os.path.relpath(data.resolve(), self.home.resolve())
        files = sorted(filter(Path.is_file, data.glob("[!.]*")))
        self.files = {file.name: file_identity(file) for file in files}
        self.record = Artifact(self.home / MANIFESTS, f"{digest(self.place)}.json", data=self.files)
        self.notes = self.record.read()

    @classmethod
    def open(cls, data: Path, dumpdir: Path, sample_rate: int) -> Self:
        """The data folder is read only if it, or its audio, has changed."""
        manifest = cls(data, dumpdir, sample_rate)
        if manifest.record.changed_inputs() or any(
            (data / name).exists() and file_identity(data / name) != identity
            for name, identity in manifest.notes["audio"].items()
        ):
            manifest.plan(manifest.folder)
        return manifest

    @cached_property
    def folder(self) -> DataFolder:
        from sed.formats.datadir import read_data_folder

        return read_data_folder(self.data)

    @property
    def shards(self) -> list[Path]:
        return [self.home / f"{name}.h5" for name in self.notes["shards"]]

    def plan(self, folder: DataFolder) -> list[dict[str, AudioSource]]:
        """Share the recordings out among `shards`, and note that the set uses those."""
        self.folder = folder
        groups: dict[int, dict[str, AudioSource]] = {}
        seconds = 0.0
        for name, source in folder.audio.items():
            groups.setdefault(int(seconds // SHARD_SECONDS), {})[name] = source
            seconds += folder.durations[name]
        audio = self._audio_identities(folder)
        sources = {
            name: source_identity(source, audio[self._listed(source)])
            for name, source in folder.audio.items()
        }
        notes = {
            "folder": self.place,
            "listing": self.files.get("wav.scp"),
            "audio": audio,
            "shards": [digest([FORMAT_VERSION, *map(sources.get, one)]) for one in groups.values()],
            "classes": list(folder.classes),
            "kind": folder.kind,
            "unlabelled": unlabelled_identity(folder, sources),
        }
        if self.record.changed_inputs() or any(self.notes.get(k) != v for k, v in notes.items()):
            self.notes = self.record.notes = notes
            with suppress(OSError), lock_for(self.home / MANIFESTS):  # It may be read-only.
                self.record.save([])
        return list(groups.values())

    def sample_hashes(self) -> list[list[str]]:
        """Of each recording of each shard. All of them must be there, and whole."""
        if not self.shards:
            raise UserError(f"{self.data} has no recordings")
        for path in self.shards:
            if not Artifact(path).is_current():
                what = f"no current {self.sample_rate} Hz audio of {self.data.name}"
                fault = f"{path} is damaged" if path.exists() else f"{self.dumpdir} has {what}"
                raise UserError(f"{fault}: `./run.sh --stage 1` makes it")
        return [Artifact(path).read()["samples"] for path in self.shards]

    def fingerprint(self) -> str:
        """Of the samples and the labels. Trained phases hold it, so it must never change."""
        shards = list(map(digest, self.sample_hashes()))
        if known := recall(key := digest([__version__, self.files, shards])):
            return known.decode()
        folder = self.folder
        tables = [
            None if t is None else t.to_numpy().tolist() for t in (folder.events, folder.segments)
        ]
        if folder.annotated is not None:
            tables.append(folder.annotated.to_numpy().tolist())
        found = digest([shards, list(folder.audio), folder.classes, folder.tags, tables])
        remember(key, found.encode())
        return found

    def keep_shards(self, reader: object) -> None:
        """No run deletes a shard for as long as `reader` lives."""
        with suppress(OSError):  # Nor can any that finds the dump read-only.
            lock = os.open(self.home / READERS, os.O_RDONLY | os.O_CREAT, 0o666)
            weakref.finalize(reader, os.close, lock)
            fcntl.flock(lock, fcntl.LOCK_SH)

    def _listed(self, source: AudioSource) -> str:
        """A relative path stays so, for a recipe that is moved with its audio."""
        return str(source.path).removeprefix(f"{self.data.absolute()}{os.sep}")

    def _audio_identities(self, folder: DataFolder) -> dict[str, str]:
        found = {}
        for source in folder.audio.values():
            if (name := self._listed(source)) in found:
                continue
            if source.path.exists():
                found[name] = file_identity(source.path)
            elif name in self._dumped and source.hdf5_rate != self.sample_rate:  # Read in place.
                found[name] = self._dumped[name]
            else:
                raise UserError(f"{source.path} is gone: put it back, or `./run.sh --stage 0`")
        return found

    @cached_property
    def _dumped(self) -> Mapping[str, str]:
        """From this set's manifest or, if the folders have moved apart, one of the same wav.scp."""
        others = (Artifact(path.parent, path.name).read() for path in _manifests(self.home))
        alike = (notes for notes in others if notes.get("listing") == self.files.get("wav.scp"))
        return self.notes.get("audio") or next(alike, {}).get("audio", {})


def source_identity(source: AudioSource, of_file: str) -> str:
    """From its file's identity, and whatever picks the samples out of that, such as a channel."""
    return digest([of_file, {key: value for key, value in vars(source).items() if key != "path"}])


def unlabelled_identity(folder: DataFolder, sources: Mapping[str, str] | None) -> dict[str, str]:
    """Hashes of all that decides a model's output on the set, which its labels do not."""
    segments = folder.segments
    times = None if segments is None else segments.drop(columns="event_label").to_csv()
    found = {"recordings": digest([sorted(folder.durations.items()), times])}
    return found if sources is None else found | {"audio": digest(sources)}


def remove_unused(home: Path) -> None:
    """Delete the shards of one rate that no data folder uses, and their cached features."""
    with lock_for(home / MANIFESTS):
        used: set[str] = set()
        for path in _manifests(home):
            saved = Artifact(path.parent, path.name).read()
            if saved and (home / saved["folder"]).exists():
                used.update(saved["shards"])
            else:
                path.unlink()
        shards = {path: SHARD_FILE.fullmatch(path.name) for path in home.glob("*")}
        if not (unused := [path for path, ours in shards.items() if ours and ours[1] not in used]):
            return
        with (home / READERS).open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                log.info("Another run is reading %s, so its old shards stay until next time", home)
                return
            for path in unused:
                path.unlink(missing_ok=True)


def _manifests(home: Path) -> list[Path]:
    return sorted((home / MANIFESTS).glob("[!.]*.json"))
