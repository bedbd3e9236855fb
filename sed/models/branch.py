"""A second encoder beside the first, as PMAM and the DCASE systems have a CNN."""

import torch
from torch import Tensor, nn

from sed.config import System
from sed.config.parts import part_class
from sed.models.encoders.base import Encoder, Features
from sed.models.encoders.spectrogram import SpectrogramEncoder


class Branch(nn.Module):
    """Its projection is added to the encoder's, which is one linear layer over the two joined."""

    def __init__(self, system: System, width: int, beside: Encoder) -> None:
        super().__init__()
        self.encoder: Encoder = part_class(system.branch, "encoder")(system)
        self.project = nn.Sequential(
            nn.Dropout(system.dropout), nn.Linear(self.encoder.width, width)
        )
        # PMAM's β, which only its pretext trains.
        self.gain = nn.Parameter(torch.full((1,), system.branch_gain), requires_grad=False)
        same = all(isinstance(one, SpectrogramEncoder) for one in (self.encoder, beside))
        self.prefix = "" if same else "branch_"
        """Of its features' names. Without one, its mels are those that augmentation changes."""

    def features(self, waveforms: Tensor) -> Features:
        return {self.prefix + k: v for k, v in self.encoder.analyse(waveforms).items()}

    def forward(self, features: Features, valid_mask: Tensor) -> Tensor:
        """(batch, steps, width)"""
        prefix = self.prefix
        own = {k.removeprefix(prefix): v for k, v in features.items() if k.startswith(prefix)}
        return self.gain * self.project(self.encoder.encode(own, valid_mask).tokens.mean(2))
