"""Auditory SlowFast's spectrogram, which SSAST shares on EPIC-Sounds. It is not normalised."""

import torch
from torch import Tensor
from torch.nn import functional as F

from sed.config import System
from sed.models.front_ends.base import FrontEnd
from sed.models.mels import MelSpectrogram, mel_filters


class AsfFrontEnd(FrontEnd):
    name = "asf"
    bands = 128

    def __init__(self, system: System) -> None:
        super().__init__(system)
        window = torch.hann_window(round(0.01 * system.sample_rate))
        filters = mel_filters(system.sample_rate, 2048, self.bands, "htk")
        self.mels = MelSpectrogram(2048, system.hop_samples, window, filters, power=1)
        self.margin = -(-len(window) // (2 * system.hop_samples))

    def forward(self, waveforms: Tensor) -> Tensor:
        """Audio that ends before the window does repeats its last frame."""
        hop, device = self.system.hop_samples, waveforms.device
        # Whole hops of zeros keep the STFT's mirrored ends out of every frame that is used.
        mels = self.mels(F.pad(waveforms, (self.margin * hop, self.margin * hop)))
        ends = torch.arange(1, waveforms.shape[1] + 1, device=device) // hop
        last = (ends * (waveforms != 0)).amax(1, keepdim=True)
        frames = torch.arange(self.system.hops, device=device).minimum(last) + self.margin
        return torch.log(mels.take_along_dim(frames[:, None], dim=-1) + 1e-6)
