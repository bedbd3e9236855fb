"""PaSST's augmentation: the edges of its filter bank move, the same for a whole batch."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
from torch import nn

from sed.config import Settings, setting
from sed.data.augmentations.base import Augmentation


class BandJitter(Augmentation):
    name = "band_jitter"

    class Options(Settings):
        band_jitter: bool = setting(False, "move the edges of PaSST's filter bank")

    def draw(self, rng: np.random.Generator, kinds: Sequence[str]) -> np.ndarray:
        """(clips, 2), in hertz."""
        moves = (rng.integers(10), rng.integers(-999, 1001)) if self.options.band_jitter else (0, 0)
        return np.tile(moves, (len(kinds), 1))

    @contextmanager
    def front_end(self, network: nn.Module, drawn: np.ndarray) -> Iterator[None]:
        parts = [vars(part) for part in network.modules() if hasattr(part, "band_jitter")]
        for part in parts:
            part["band_jitter"] = tuple(drawn[0].tolist())
        try:
            yield
        finally:
            for part in parts:
                del part["band_jitter"]
