"""The DCASE 2023 baseline's: decibels of 128 magnitude mels, scaled to [-1, 1] per clip."""

import torch
from torch import Tensor

from sed.config import System
from sed.models.front_ends.base import FrontEnd
from sed.models.mels import (
    MelSpectrogram,
    mel_filters,
)


class DcaseFrontEnd(FrontEnd):
    name = "dcase"
    bands = 128

    def __init__(self, system: System) -> None:
        super().__init__(system)
        window = torch.hamming_window(2048, periodic=False)
        filters = mel_filters(system.sample_rate, 2048, self.bands, "htk")
        self.mels = MelSpectrogram(2048, system.hop_samples, window, filters, power=1)

    def forward(self, waveforms: Tensor) -> Tensor:
        decibels = (20 * self.mels(waveforms).clamp_min(1e-5).log10()).clamp(-50, 80)
        low, high = decibels.amin((1, 2), keepdim=True), decibels.amax((1, 2), keepdim=True)
        return 2 * (decibels - low) / (high - low + 1e-8) - 1
