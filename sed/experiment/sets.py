"""Running a network over a dumped set."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import count, groupby

import numpy as np
import pandas as pd

from sed.data.feature_cache import FeatureCache
from sed.data.store import AudioStore
from sed.events import event_table
from sed.formats.datadir import DataFolder
from sed.runtime.outputs import Outputs, concatenated
from sed.runtime.predictor import Predictor
from sed.runtime.stitching import stitch
from sed.runtime.windows import Window
from sed.scoring import Reference

BLOCK_SAMPLES = 2**20
RECOGNITION_VIEWS = 5


def predict_set(
    predictor: Predictor,
    store: AudioStore,
    cache: FeatureCache,
    recordings: Iterable[str] | None = None,
    together: bool = False,
) -> Iterator[tuple[str, Outputs]]:
    """`together` lets recordings share batches: quicker, but not the same to the last bit."""
    names = list(store.places if recordings is None else recordings)
    for group in [names] if together else zip(names):
        yield from _predict_together(predictor, store, cache, group)


def _predict_together(
    predictor: Predictor, store: AudioStore, cache: FeatureCache, names: Iterable[str]
) -> Iterator[tuple[str, Outputs]]:
    owners: deque[str] = deque()

    def windows() -> Iterator[Window]:
        for name in names:
            features = cache.get(name)
            whole = [] if features is None else [Window(0, store.folder.durations[name], features)]
            for window in whole or predictor.windows(_blocks(store, name)):
                owners.append(name)
                yield window

    for name, heard in groupby(predictor.predict(windows()), lambda _: owners.popleft()):
        yield name, concatenated(stitch(heard, predictor.system))


def _blocks(store: AudioStore, recording: str) -> Iterator[np.ndarray]:
    for start in count(0, BLOCK_SAMPLES):
        yield (block := store.read(recording, start, start + BLOCK_SAMPLES))
        if len(block) < BLOCK_SAMPLES:
            return


def recognise_segments(
    predictor: Predictor, store: AudioStore, segments: pd.DataFrame
) -> np.ndarray:
    """(segments, classes): the mean over evenly spaced views, or one view where that is all."""
    rate, length = predictor.system.sample_rate, predictor.system.window_samples
    views = []
    for number, row in enumerate(segments.itertuples()):
        first, last = round(row.onset * rate), round(row.offset * rate)
        starts = np.unique(
            np.linspace(first, max(first, last - length), RECOGNITION_VIEWS).astype(int)
        )
        views += [(number, row.filename, start, min(last, start + length)) for start in starts]
    chances = predictor.recognise(
        Window(0, (stop - start) / rate, store.read(name, start, stop))
        for _, name, start, stop in views
    )
    return pd.DataFrame(chances).groupby(np.array([view[0] for view in views])).mean().to_numpy()


def reference_of(folder: DataFolder) -> Reference:
    """A tag counts as an event as long as its recording, which suits tagging metrics only."""
    events = folder.events
    if events is None:
        tags = (folder.tags or {}).items()
        events = event_table(
            (name, 0, folder.durations[name], tag) for name, own in tags for tag in own
        )
    return Reference(events, folder.durations, folder.classes)
