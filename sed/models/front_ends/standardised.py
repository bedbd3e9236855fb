"""Log-mels less each band's training mean, over its deviation."""

from collections.abc import Iterable

import torch
from torch import Tensor

from sed.config import System
from sed.models.front_ends.base import FrontEnd
from sed.models.mels import (
    MelSpectrogram,
    mel_filters,
)


class StandardisedFrontEnd(FrontEnd):
    mean: Tensor
    deviation: Tensor

    def __init__(self, system: System, window: Tensor, scale: str) -> None:
        super().__init__(system)
        filters = mel_filters(system.sample_rate, 2048, self.bands, scale)
        self.mels = MelSpectrogram(2048, system.hop_samples, window, filters, power=1)
        self.register_buffer("mean", torch.zeros(self.bands, 1))
        self.register_buffer("deviation", torch.ones(self.bands, 1))

    def compress(self, mels: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, waveforms: Tensor) -> Tensor:
        return (self.compress(self.mels(waveforms)) - self.mean) / self.deviation

    def fit(self, batches: Iterable[Tensor]) -> None:
        logs = (self.compress(self.mels(batch)) for batch in batches)
        columns = torch.cat([batch.transpose(0, 1).flatten(1) for batch in logs], 1)
        self.mean.copy_(columns.mean(1, keepdim=True))
        self.deviation.copy_(columns.std(1, keepdim=True).clamp_min(1e-3))
