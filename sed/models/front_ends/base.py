"""The base of the spectrograms."""

from collections.abc import Iterable
from typing import Self

from torch import Tensor

from sed.models.part import NetworkPart


class FrontEnd(NetworkPart):
    """`forward` takes (batch, samples) to a log-mel spectrogram, (batch, bands, hops or more)."""

    kind = "front_end"
    bands: int
    cached = False
    """Whether its output is worth keeping on disk."""

    def fit(self, batches: Iterable[Tensor]) -> None:
        """Learn whatever statistics of the training audio it needs."""

    def train(self, mode: bool = True) -> Self:
        return super().train(False)
