"""The features of the recordings that fit in one window, kept beside the dump."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from sed.config import System
from sed.data.store import AudioStore, padded
from sed.formats.files import lock_for, remove_partials
from sed.formats.freshness import Stamp
from sed.formats.hdf5 import atomic_hdf5
from sed.formats.samples import has_signal
from sed.progress import progress


class Extractor(NamedTuple):
    system: System
    fingerprint: str
    """Of all that decides the features."""
    compute: Callable[[np.ndarray], dict[str, np.ndarray]]
    """From a window's samples to its named (channels, time) arrays."""


class FeatureCache:
    """Empty without an extractor. Like the store, it holds no open file."""

    def __init__(self, store: AudioStore, extractor: Extractor | None) -> None:
        self.places: dict[str, tuple[Path, str]] = {}
        if extractor is None:
            return
        system, durations = extractor.system, store.folder.durations
        for shard in progress(store.shards, f"Features of {store.folder.path.name}"):
            path = shard.path.with_suffix(f".{extractor.fingerprint}.h5")
            keys = {
                n: store.places[n][1] for n in shard.sources if system.fits_window(durations[n])
            }
            stamp = Stamp.beside(path, keys=list(keys.values()))
            with lock_for(path):
                if not stamp.is_current():
                    _write(path, keys, store, extractor)
                    stamp.save([path])
            with h5py.File(path, locking=False) as file:
                self.places |= {name: (path, key) for name, key in keys.items() if key in file}

    def get(self, recording: str) -> dict[str, np.ndarray] | None:
        return self[recording] if recording in self.places else None

    def __getitem__(self, recording: str) -> dict[str, np.ndarray]:
        """In float16."""
        path, key = self.places[recording]
        with h5py.File(path, locking=False) as file:
            return {name: array[()] for name, array in file[key].items()}


def _write(path: Path, keys: dict[str, str], store: AudioStore, extractor: Extractor) -> None:
    remove_partials(path.parent, path.name)
    with atomic_hdf5(path) as file:
        for name, key in keys.items():
            # Without a signal a clip has no events, which decoding must see from its samples.
            if has_signal(samples := store.read(name), store.sample_rate):
                features = extractor.compute(padded(samples, extractor.system.window_samples))
                file.create_group(key).update(
                    {k: v.astype(np.float16) for k, v in features.items()}
                )
