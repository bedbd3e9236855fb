"""A network's frames as vectors, windowed and stitched as its scores are."""

from collections.abc import Iterable, Iterator

import numpy as np

from sed.runtime.outputs import Outputs
from sed.runtime.predictor import Predictor
from sed.runtime.windows import Window


class Embedder(Predictor):
    """Its outputs have each frame's embedding in the place of the scores, and no classes."""

    def __init__(self, whole: Predictor) -> None:
        self.backend, self.system, self.decoding = whole.backend, whole.system, whole.decoding

    def predict(self, windows: Iterable[Window]) -> Iterator[tuple[Window, Outputs]]:
        for batch in self.batches(windows):
            samples, counts = self.inputs(batch)
            found = self.backend.embed(samples, counts)
            for window, frames, count in zip(batch, found, counts, strict=True):
                yield window, Outputs(frames[:count], None, np.zeros(0))
