"""Frozen features side by side, with nothing to train. `search` fits its models on these."""

import torch
from torch import Tensor
from torch.nn import functional as F

from sed.config import System
from sed.models.encoders.base import Features
from sed.models.encoders.spectrogram import SpectrogramEncoder
from sed.models.time import stretch

MEL_GAIN = 5.0  # Gives the mels a spread like that of a frozen encoder's normalised states.
REACH = 37  # Frames on either side.
SURROUNDINGS = 2 / 3


class StackEncoder(SpectrogramEncoder):
    """A frame is blended with the mean of its surroundings, which tell more than one syllable."""

    name = "stack"
    reads_states = True

    def __init__(self, system: System) -> None:
        super().__init__(system)
        self.width = 4 * self.mel_bands + sum(self.state_widths.values())

    def frames(self, features: Features) -> Tensor:
        """(batch, frames, width): the mels' mean and spread in 1 and 5 frames, and any states."""
        count, mels = self.system.frames, MEL_GAIN * features["mels"]
        hops = mels[..., : mels.shape[-1] // count * count].unflatten(-1, (count, -1))
        mean = hops.mean(-1)
        own = torch.cat([mean, 2 * (hops - mean[..., None]).abs().mean(-1)], 1)
        states = (stretch(features[name].mT, count) for name in self.state_widths)
        return torch.cat([own.mT, F.avg_pool1d(own, 5, 1, 2).mT, *states], -1)

    def blended(self, frames: Tensor, valid_mask: Tensor) -> Tensor:
        places = torch.arange(frames.shape[1], device=frames.device)
        near = ((places - places[:, None]).abs() <= REACH) * valid_mask[:, None].float()
        around = (near / near.sum(-1, keepdim=True).clamp(min=1)) @ frames
        return frames + SURROUNDINGS * (around - frames)

    def forward(self, features: Features, valid_mask: Tensor) -> Tensor:
        return self.blended(self.frames(features), valid_mask)
