"""The spectrogram of EPIC-Sounds' baselines."""

import torch
from torch import Tensor

from sed.config import System
from sed.models.front_ends.standardised import StandardisedFrontEnd


class EpicFrontEnd(StandardisedFrontEnd):
    name = "epic"
    bands = 128

    def __init__(self, system: System) -> None:
        super().__init__(system, torch.hann_window(round(0.01 * system.sample_rate)), "htk")

    def compress(self, mels: Tensor) -> Tensor:
        return torch.log(mels + 1e-6)
