"""A front end's output for the recordings that fit in one window, kept beside the dump."""

import hashlib
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
import torch

from sed.data.store import AudioStore, padded
from sed.formats.files import atomic_path, digest, lock_for, remove_partials
from sed.models import fast_path
from sed.models.front_ends import FrontEnd
from sed.progress import progress

FEATURE_KEYS = ("front_end", "window_seconds", "hop_seconds", "remove_background", "whisper_layers")


class FeatureCache:
    """Empty unless the front end is `cached`. Like the store, it holds no open file."""

    def __init__(self, store: AudioStore, front_end: FrontEnd) -> None:
        self.places: dict[str, tuple[Path, str]] = {}
        if not (front_end.cached and fast_path.enabled):
            return
        suffix, durations = f".{_fingerprint(front_end)}.h5", store.folder.durations
        for shard in progress(store.shards, f"Features of {store.folder.path.name}"):
            path = shard.path.with_suffix(suffix)
            with lock_for(path):
                if not path.exists():
                    names = [
                        n
                        for n in shard.sources
                        if durations[n] <= 1.1 * front_end.system.window_seconds
                    ]
                    _write(path, {store.places[n][1]: n for n in names}, store.read, front_end)
            with h5py.File(path, locking=False) as file:
                for name in shard.sources:
                    key = store.places[name][1]
                    if key in file and front_end.system.fits_window(durations[name]):
                        self.places[name] = path, key

    def get(self, recording: str) -> np.ndarray | None:
        return self[recording] if recording in self.places else None

    def __getitem__(self, recording: str) -> np.ndarray:
        """(rows, hops), in float16."""
        path, key = self.places[recording]
        with h5py.File(path, locking=False) as file:
            return file[key][()]


def _fingerprint(front_end: FrontEnd) -> str:
    weights = hashlib.sha256()
    for tensor in front_end.state_dict().values():
        weights.update(tensor.cpu().contiguous().numpy().data)
    return digest([weights.hexdigest(), *(getattr(front_end.system, key) for key in FEATURE_KEYS)])


@torch.no_grad()
def _write(
    path: Path, names: dict[str, str], read: Callable[[str], np.ndarray], front_end: FrontEnd
) -> None:
    remove_partials(path.parent, path.name)
    with atomic_path(path) as partial, h5py.File(partial, "w", locking=False) as file:
        for key, name in names.items():
            waveform = torch.from_numpy(padded(read(name), front_end.system.window_samples))
            file[key] = (
                front_end(waveform[None].to(front_end.window.device))[0].half().cpu().numpy()
            )
