"""Frame targets that a model computes once, such as a teacher's scores, kept beside the dump."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import h5py
import numpy as np

from sed.config import System
from sed.data.augment import AugmentParams
from sed.data.store import AudioStore
from sed.intervals import means_between


class FrameLabeller(NamedTuple):
    fingerprint: str
    """Of all that decides the targets, apart from the audio."""
    frame_seconds: float
    compute: Callable[[AudioStore, list[str]], Iterable[np.ndarray]]
    """The whole (frames, channels) of each recording that is named. A channel may be all NaN."""


class StoredFrames:
    """One labeller's targets for a set, in float16. Like the store, it holds no open file."""

    def __init__(self, store: AudioStore, labeller: FrameLabeller) -> None:
        self.step = labeller.frame_seconds

        def fill(file: h5py.File, keys: dict[str, str]) -> None:
            for key, frames in zip(keys.values(), labeller.compute(store, list(keys)), strict=True):
                file[key] = frames.astype(np.float16)

        self.places = store.derived("Targets", labeller.fingerprint, store.places, fill)
        path, key = next(iter(self.places.values()))
        with h5py.File(path, locking=False) as file:
            self.channels = file[key].shape[1]

    def window(self, recording: str, start: float, seconds: float, system: System) -> np.ndarray:
        """(frames, channels) of the window that holds `seconds` from `start`, and then padding."""
        path, key = self.places[recording]
        edges = start + np.arange(system.frames + 1) * system.frame_seconds
        with h5py.File(path, locking=False) as file:
            first = min(int(start / self.step), len(file[key]) - 1)
            values = file[key][first : int(edges[-1] / self.step) + 1]
        times = np.minimum((first + np.arange(len(values) + 1)) * self.step, start + seconds)
        times[-1] = start + seconds  # A recording's last frame may have to last a little longer.
        return means_between(values, times[:-1], times[1:], edges)


def augmented(frames: np.ndarray, drawn: AugmentParams, clip: int, system: System) -> np.ndarray:
    """A clip's (frames, channels), before mixup. Each goes where an event in its place would."""
    edges = np.arange(len(frames) + 1) * system.frame_seconds
    pieces = drawn.events(clip, np.column_stack([edges[:-1], edges[1:], np.arange(len(frames))]))
    onsets, offsets, origins = pieces[np.argsort(pieces[:, 0])].T
    return means_between(frames[origins.astype(int)], onsets, offsets, edges)
