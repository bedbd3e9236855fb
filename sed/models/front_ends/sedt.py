"""SEDT's spectrogram."""

import torch
from torch import Tensor

from sed.config import System
from sed.models.front_ends.standardised import StandardisedFrontEnd


class SedtFrontEnd(StandardisedFrontEnd):
    name = "sedt"
    bands = 64

    def __init__(self, system: System) -> None:
        window = torch.hamming_window(min(2048, round(0.04 * system.sample_rate)), periodic=False)
        super().__init__(system, window, "slaney")

    def compress(self, mels: Tensor) -> Tensor:
        decibels = 20 * mels.clamp_min(1e-5).log10()
        return decibels.maximum(decibels.amax((1, 2), keepdim=True) - 80)
