"""The dump: a set's audio at one rate, in HDF5 shards that are read by slices.

A shard is named by the contents of its files, wherever they lie, and any set that has them uses it.
Samples are float32, exactly what `detect` reads. HDF5 audio already at the rate is not copied.
"""

import hashlib
import logging
import os
import re
from collections.abc import Callable, Container, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from sed.cache import Artifact, digest
from sed.data.hdf5 import new_hdf5
from sed.errors import UserError
from sed.files import lock_for
from sed.formats.audio import AudioSource, stream_audio
from sed.formats.datadir import DataFolder
from sed.preparation.fingerprints import Fingerprint, fingerprint_of, source_identity
from sed.progress import progress

log = logging.getLogger(__name__)
FORMAT_VERSION = 2
SHARD_SECONDS = 900
SHARD_FILE = re.compile(r"\.?([0-9a-f]{16})\.(.+\.)?h5(\.json|\.lock)?")


@dataclass(frozen=True)
class Shard:
    path: Path
    sample_rate: int
    sources: dict[str, AudioSource]
    """The dataset of the n-th recording is named `n`."""

    @property
    def stamp(self) -> Artifact:
        return Artifact(self.path)

    def write(self) -> bool:
        """Write the shard unless it is there and whole, waiting for any other run that is at it."""
        stamp, sources = self.stamp, self.sources.values()
        with stamp.building(keep_edits=False) as partial:
            if not partial:
                return False
            with new_hdf5(partial) as file:
                hashes = [self._add(file, str(n), source) for n, source in enumerate(sources)]
                file["fingerprints"] = [
                    one.as_text() if one else "" for one in map(fingerprint_of, sources)
                ]
            stamp.notes["samples"] = hashes
        return True

    def fingerprints(self) -> dict[str, Fingerprint | None]:
        with h5py.File(self.path, locking=False) as file:
            texts = zip(self.sources, file["fingerprints"][()], strict=True)
        return {name: Fingerprint.from_text(text) if text else None for name, text in texts}

    def _add(self, file: h5py.File, name: str, source: AudioSource) -> str:
        blocks = stream_audio(source, self.sample_rate)
        if self._readable_in_place(source):
            return _hash_of(blocks)
        samples = file.create_dataset(name, (0,), "f4", maxshape=(None,), chunks=(16384,))

        def appended(block: np.ndarray) -> np.ndarray:
            samples.resize((len(samples) + len(block),))
            samples[-len(block) :] = block
            return block

        return _hash_of(map(appended, blocks))

    def _readable_in_place(self, source: AudioSource) -> bool:
        if source.key is None or source.hdf5_rate != self.sample_rate:
            return False
        with h5py.File(source.path, locking=False) as file:
            return file[source.key].ndim == 1 and file[source.key].dtype == np.float32


def plan_shards(folder: DataFolder, dumpdir: Path, sample_rate: int) -> list[Shard]:
    def path(sources: Iterable[AudioSource]) -> Path:
        name = digest([FORMAT_VERSION, *map(source_identity, sources)])
        return dumpdir / str(sample_rate) / f"{name}.h5"

    return [Shard(path(group.values()), sample_rate, group) for group in _groups(folder)]


def _groups(folder: DataFolder) -> list[dict[str, AudioSource]]:
    groups: dict[int, dict[str, AudioSource]] = {}
    seconds = 0.0
    for name, source in folder.audio.items():
        groups.setdefault(int(seconds // SHARD_SECONDS), {})[name] = source
        seconds += folder.durations[name]
    return list(groups.values())


def claim(folder: DataFolder, shards: Sequence[Shard]) -> None:
    """Note which shards the set uses, so that `remove_unclaimed` spares them."""
    if not shards:
        return
    home = shards[0].path.parent
    place = os.path.relpath(folder.path.resolve(), home.resolve())
    with lock_for(home / "claims"):
        note = Artifact(home / ".claims", f"{digest(place)}.json")
        note.notes = {"folder": place, "shards": [shard.path.stem for shard in shards]}
        note.save([])
        old = _version1_home(folder, home)
        _remove_shards(old, keep=set())
        with suppress(OSError):  # It is absent, or holds someone's files.
            old.rmdir()


def remove_unclaimed(home: Path) -> None:
    """Delete the shards of one rate that no data folder uses, and their cached features."""
    with lock_for(home / "claims"):
        used: set[str] = set()
        for path in home.glob(".claims/[!.]*.json"):
            saved = Artifact(path.parent, path.name).read()
            if saved and (home / saved["folder"]).exists():
                used.update(saved["shards"])
            else:
                path.unlink()
        _remove_shards(home, keep=used)


def _remove_shards(home: Path, keep: set[str]) -> None:
    for path in home.glob("*"):
        if (ours := SHARD_FILE.fullmatch(path.name)) and ours[1] not in keep:
            path.unlink(missing_ok=True)


def _version1_home(folder: DataFolder, home: Path) -> Path:
    return home / f"{folder.path.name}-{digest(str(folder.path.resolve()))[:6]}"


class AudioStore:
    """Holds no open file, so that it can be handed to loader workers."""

    def __init__(self, folder: DataFolder, dumpdir: Path, sample_rate: int) -> None:
        self.folder, self.dumpdir, self.sample_rate = folder, dumpdir, sample_rate
        self.shards = plan_shards(folder, dumpdir, sample_rate)
        if not self.shards:
            raise UserError(f"{folder.path} has no recordings")
        if _version1_home(folder, self.shards[0].path.parent).exists():
            for shard in progress(self.shards, f"Renewing the dump of {folder.path.name}"):
                shard.write()
            claim(folder, self.shards)
        for shard in self.shards:
            if not shard.stamp.is_current():
                fault = f"{dumpdir} has no current {sample_rate} Hz audio of {folder.path.name}"
                fault = f"{shard.path} is damaged" if shard.path.exists() else fault
                raise UserError(f"{fault}: `./run.sh --stage 1` makes it")
        self.places = {
            name: (shard.path, str(n))
            for shard in self.shards
            for n, name in enumerate(shard.sources)
        }

    def read(self, recording: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        path, key = self.places[recording]
        with h5py.File(path, locking=False) as file:
            if key in file:
                return file[key][start:stop]
        source = self.folder.audio[recording]
        with h5py.File(source.path, locking=False) as file:
            return file[source.key][start:stop]

    def derived(
        self,
        what: str,
        fingerprint: str,
        recordings: Container[str],
        fill: Callable[[h5py.File, dict[str, str]], None],
    ) -> dict[str, tuple[Path, str]]:
        """The file and key of what is computed from each of `recordings`, beside its shard.

        Unless a shard's file is there and whole, `fill` is given it empty, and the keys by name.
        """
        places: dict[str, tuple[Path, str]] = {}
        for shard in progress(self.shards, f"{what} of {self.folder.path.name}"):
            path = shard.path.with_suffix(f".{fingerprint}.h5")
            keys = {name: self.places[name][1] for name in shard.sources if name in recordings}
            with Artifact(path, keys=list(keys.values())).building(keep_edits=False) as partial:
                if partial:
                    with new_hdf5(partial) as file:
                        fill(file, keys)
            with h5py.File(path, locking=False) as file:
                places |= {name: (path, key) for name, key in keys.items() if key in file}
        return places

    def sample_hashes(self) -> dict[str, str]:
        return {
            name: found
            for shard in self.shards
            for name, found in zip(shard.sources, shard.stamp.read()["samples"], strict=True)
        }

    def fingerprint(self) -> str:
        """Of the samples and the labels; moving or touching the files leaves it as it is."""
        return _set_fingerprint(self.folder, [one.stamp.read()["samples"] for one in self.shards])


def dumped(folder: DataFolder, dumpdir: Path, sample_rate: int) -> AudioStore:
    """The store at a rate that stage 1 may not have written: an ensemble's, or a teacher's."""
    claim(folder, shards := plan_shards(folder, dumpdir, sample_rate))
    if missing := [shard for shard in shards if not shard.stamp.is_current()]:
        for shard in progress(missing, f"Dumping {folder.path.name} at {sample_rate} Hz"):
            shard.write()
    return AudioStore(folder, dumpdir, sample_rate)


def fingerprint_without_dump(folder: DataFolder, sample_rate: int) -> str:
    """`AudioStore.fingerprint`, from the audio itself."""
    hashes = [
        [_hash_of(stream_audio(source, sample_rate)) for source in group.values()]
        for group in _groups(folder)
    ]
    return _set_fingerprint(folder, hashes)


def _set_fingerprint(folder: DataFolder, hashes: list[list[str]]) -> str:
    """Trained phases hold it, so it must stay the same for the same data."""
    tables = [
        None if t is None else t.to_numpy().tolist() for t in (folder.events, folder.segments)
    ]
    if folder.annotated is not None:
        tables.append(folder.annotated.to_numpy().tolist())
    return digest(
        [list(map(digest, hashes)), list(folder.audio), folder.classes, folder.tags, tables]
    )


def _hash_of(blocks: Iterable[np.ndarray]) -> str:
    content = hashlib.sha256()
    for block in blocks:
        content.update(np.ascontiguousarray(block, np.float32).data)
    return content.hexdigest()


def padded(samples: np.ndarray, length: int) -> np.ndarray:
    """Cut, or filled with zeros, to `length`."""
    return np.pad(samples[:length], (0, max(0, length - len(samples))))
