"""The dump: a set's audio at one rate, in HDF5 shards that are read by slices.

A shard is named by what went into it, so one that exists is finished and current. Samples are
float32, exactly what `detect` hears. HDF5 audio already at the rate is linked, not copied.
"""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from sed.errors import UserError
from sed.formats.audio import AudioSource, stream_audio
from sed.formats.datadir import DataFolder
from sed.formats.files import atomic_path, digest, lock_for, remove_partials

FORMAT_VERSION = 1
SHARD_SECONDS = 900


@dataclass(frozen=True)
class Shard:
    path: Path
    sample_rate: int
    sources: dict[str, AudioSource]
    """The dataset of the n-th recording is named `n`."""

    def write(self) -> bool:
        """Write the shard unless it exists, waiting for any other run that is at it."""
        with lock_for(self.path):
            if self.path.exists():
                return False
            remove_partials(self.path.parent, self.path.name)
            with atomic_path(self.path) as partial, h5py.File(partial, "w", locking=False) as file:
                added = [self._add(file, str(n), s) for n, s in enumerate(self.sources.values())]
                file.attrs["content"] = digest([content for content, _ in added])
                file["sounds"] = [
                    digest(content) if sounding else "" for content, sounding in added
                ]
        return True

    def _add(self, file: h5py.File, name: str, source: AudioSource) -> tuple[str, bool]:
        """Returns the samples' hash, and whether any of them is not zero."""
        linked = self._readable_in_place(source)
        if linked:
            file[name] = h5py.ExternalLink(str(source.path.resolve()), source.key)
        else:
            samples = file.create_dataset(name, (0,), "f4", maxshape=(None,), chunks=(16384,))
        content, sounding = hashlib.sha256(), False
        for block in stream_audio(source, self.sample_rate):
            content.update(np.ascontiguousarray(block, np.float32).data)
            sounding = sounding or bool(block.any())
            if not linked:
                samples.resize((len(samples) + len(block),))
                samples[-len(block) :] = block
        return content.hexdigest(), sounding

    def _readable_in_place(self, source: AudioSource) -> bool:
        if source.key is None or source.hdf5_rate != self.sample_rate:
            return False
        with h5py.File(source.path, locking=False) as file:
            return file[source.key].ndim == 1 and file[source.key].dtype == np.float32


def plan_shards(folder: DataFolder, dumpdir: Path, sample_rate: int) -> list[Shard]:
    where = (
        dumpdir / str(sample_rate) / f"{folder.path.name}-{digest(str(folder.path.resolve()))[:6]}"
    )
    groups: dict[int, dict[str, AudioSource]] = {}
    seconds = 0.0
    for name, source in folder.audio.items():
        groups.setdefault(int(seconds // SHARD_SECONDS), {})[name] = source
        seconds += folder.durations[name]
    return [
        Shard(
            where / f"{digest([FORMAT_VERSION, *map(_identity, group.values())])}.h5",
            sample_rate,
            group,
        )
        for group in groups.values()
    ]


def _identity(source: AudioSource) -> list[object]:
    try:
        status = source.path.stat()
    except FileNotFoundError:
        raise UserError(f"{source.path} is gone: put it back, or `./run.sh --stage 0`") from None
    return [
        str(source.path.resolve()),
        source.key,
        source.hdf5_rate,
        status.st_size,
        status.st_mtime_ns,
    ]


def remove_stale(shards: list[Shard]) -> None:
    """Delete a set's files that belong to no current shard, cached features among them."""
    current = [shard.path.stem for shard in shards]
    for path in shards[0].path.parent.glob("*.h5") if shards else ():
        if not any(name in path.name for name in current):
            path.unlink(missing_ok=True)


class AudioStore:
    """Holds no open file, so that it can be handed to loader workers."""

    def __init__(self, folder: DataFolder, dumpdir: Path, sample_rate: int) -> None:
        self.folder, self.sample_rate = folder, sample_rate
        self.shards = plan_shards(folder, dumpdir, sample_rate)
        if not self.shards:
            raise UserError(f"{folder.path} has no recordings")
        if not all(shard.path.exists() for shard in self.shards):
            raise UserError(
                f"{dumpdir} has no current {sample_rate} Hz audio of {folder.path.name}: "
                "`./run.sh --stage 1` makes it"
            )
        self.places = {
            name: (shard.path, str(n))
            for shard in self.shards
            for n, name in enumerate(shard.sources)
        }

    def read(self, recording: str, start: int = 0, stop: int | None = None) -> np.ndarray:
        path, key = self.places[recording]
        with h5py.File(path, locking=False) as file:
            return file[key][start:stop]

    def sounds(self) -> dict[str, str]:
        """A hash of the samples of each recording that is not silent. Dumps of 0.1.0 have none."""
        hashes: dict[str, bytes] = {}
        for shard in self.shards:
            with h5py.File(shard.path, locking=False) as file:
                if "sounds" in file:
                    hashes.update(zip(shard.sources, file["sounds"][()], strict=True))
        return {name: found.decode() for name, found in hashes.items() if found}

    def fingerprint(self) -> str:
        """Of the samples and the labels; moving or touching the files leaves it as it is."""
        contents = []
        for shard in self.shards:
            with h5py.File(shard.path, locking=False) as file:
                contents.append(file.attrs["content"])
        folder = self.folder
        tables = [
            None if t is None else t.to_numpy().tolist() for t in (folder.events, folder.segments)
        ]
        return digest([contents, list(folder.audio), folder.classes, folder.tags, tables])


def padded(samples: np.ndarray, length: int) -> np.ndarray:
    """Cut, or filled with zeros, to `length`."""
    return np.pad(samples[:length], (0, max(0, length - len(samples))))
