"""The dump: a set's audio at one rate, in HDF5 shards that are read by slices.

Samples are float32, exactly what `detect` reads. HDF5 audio already at the rate is not copied.
"""

import hashlib
import io
from collections.abc import Callable, Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from sed.cache import Artifact
from sed.data.manifest import DumpManifest
from sed.formats.audio import AudioSource, stream_audio
from sed.formats.datadir import DataFolder
from sed.preparation.fingerprints import Fingerprint, fingerprint_of
from sed.progress import progress


@dataclass(frozen=True)
class Shard:
    path: Path
    sample_rate: int
    sources: dict[str, AudioSource]
    """The dataset of the n-th recording is named `n`."""

    def write(self) -> bool:
        """Write the shard unless it is there and whole, waiting for any other run that is at it."""
        shard, sources = Artifact(self.path), self.sources.values()
        with shard.building(keep_edits=False) as partial:
            if not partial:
                return False
            with new_hdf5(partial) as file:
                hashes = [self._add(file, str(n), source) for n, source in enumerate(sources)]
                file["fingerprints"] = [
                    one.as_text() if one else "" for one in map(fingerprint_of, sources)
                ]
            shard.notes["samples"] = hashes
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


def plan_shards(manifest: DumpManifest, folder: DataFolder) -> list[Shard]:
    groups = manifest.plan(folder)
    planned = zip(manifest.shards, groups, strict=True)
    return [Shard(path, manifest.sample_rate, group) for path, group in planned]


class AudioStore:
    """Holds no open file, so that it can be handed to loader workers."""

    def __init__(self, folder: DataFolder, dumpdir: Path, sample_rate: int) -> None:
        self.folder, self.dumpdir, self.sample_rate = folder, dumpdir, sample_rate
        manifest = DumpManifest(folder.path, dumpdir, sample_rate)
        self.shards = plan_shards(manifest, folder)
        self.sample_hashes = {
            name: found
            for shard, hashes in zip(self.shards, manifest.sample_hashes(), strict=True)
            for name, found in zip(shard.sources, hashes, strict=True)
        }
        manifest.keep_shards(self)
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


def dumped(folder: DataFolder, dumpdir: Path, sample_rate: int) -> AudioStore:
    """The store at a rate that stage 1 may not have written: an ensemble's, or a teacher's."""
    shards = plan_shards(DumpManifest(folder.path, dumpdir, sample_rate), folder)
    if missing := [shard for shard in shards if not Artifact(shard.path).is_current()]:
        for shard in progress(missing, f"Dumping {folder.path.name} at {sample_rate} Hz"):
            shard.write()
    return AudioStore(folder, dumpdir, sample_rate)


def _hash_of(blocks: Iterable[np.ndarray]) -> str:
    content = hashlib.sha256()
    for block in blocks:
        content.update(np.ascontiguousarray(block, np.float32).data)
    return content.hexdigest()


def padded(samples: np.ndarray, length: int) -> np.ndarray:
    """Cut, or filled with zeros, to `length`."""
    return np.pad(samples[:length], (0, max(0, length - len(samples))))


@contextmanager
def new_hdf5(path: Path) -> Iterator[h5py.File]:
    """Yield an empty file. A full disk is one error, at the end."""
    with _ForgivingFile(path, "w+") as target:
        try:
            with h5py.File(target, "w") as file:
                yield file
        finally:
            if target.error:
                raise target.error


class _ForgivingFile(io.FileIO):
    """Keeps a failed write from HDF5, which could then not close its objects, and would crash."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = whole = memoryview(data).cast("B")
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error.with_traceback(None)
        return len(whole)

    def readinto(self, buffer: Any) -> int:
        """What was never written reads as zeros. HDF5 would take stale memory for addresses."""
        whole = memoryview(buffer).cast("B")
        count = super().readinto(whole) or 0
        whole[count:] = bytes(len(whole) - count)
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error.with_traceback(None)
            return size or 0
