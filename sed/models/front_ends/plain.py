"""64 mels, with an analysis window that follows the hop."""

import math

import torch
from torch import Tensor

from sed.config import System
from sed.models.front_ends.base import FrontEnd, peak_normalised
from sed.models.mels import MelSpectrogram, mel_filters


class PlainFrontEnd(FrontEnd):
    name = "plain"
    bands, cached = 64, True

    def __init__(self, system: System) -> None:
        super().__init__(system)
        shortest = max(1.5 * system.hop_samples, 0.016 * system.sample_rate)
        fft = 2 ** math.ceil(math.log2(shortest))
        filters = mel_filters(system.sample_rate, fft, self.bands, "slaney")
        self.mels = MelSpectrogram(fft, system.hop_samples, torch.hann_window(fft), filters)

    def forward(self, waveforms: Tensor) -> Tensor:
        return (torch.log(self.mels(peak_normalised(waveforms, self.system)) + 1e-5) + 2) / 5
