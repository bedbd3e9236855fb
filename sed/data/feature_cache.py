"""The features of the recordings that fit in one window, kept beside the dump."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np

from sed.config import System
from sed.data.store import AudioStore, padded
from sed.formats.audio.samples import has_signal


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
        durations = store.folder.durations.items()
        short = {name for name, seconds in durations if extractor.system.fits_window(seconds)}
        fill = partial(_fill, store, extractor)
        self.places = store.derived("Features", extractor.fingerprint, short, fill)

    def get(self, recording: str) -> dict[str, np.ndarray] | None:
        return self[recording] if recording in self.places else None

    def __getitem__(self, recording: str) -> dict[str, np.ndarray]:
        """In float16."""
        path, key = self.places[recording]
        with h5py.File(path, locking=False) as file:
            return {name: array[()] for name, array in file[key].items()}


def _fill(store: AudioStore, extractor: Extractor, file: h5py.File, keys: dict[str, str]) -> None:
    for name, key in keys.items():
        # Without a signal a clip has no events, which decoding must see from its samples.
        if has_signal(samples := store.read(name)):
            features = extractor.compute(padded(samples, extractor.system.window_samples))
            file.create_group(key).update({k: v.astype(np.float16) for k, v in features.items()})
