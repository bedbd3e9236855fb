"""The spectrogram that PaSST was trained on."""

import torch
from torch import Tensor

from sed.config import System
from sed.errors import UserError
from sed.models.front_ends.base import FrontEnd
from sed.models.level import peak_normalised
from sed.models.mels import (
    MelSpectrogram,
    kaldi_filters,
    pre_emphasised,
)


class PasstFrontEnd(FrontEnd):
    name = "passt"
    defaults = {"sample_rate": 32000}
    bands = 128
    band_jitter = (0, 0)
    """Added to the filter bank's lowest and highest frequency, in hertz."""

    def __init__(self, system: System) -> None:
        super().__init__(system)
        if system.sample_rate != 32000:
            raise UserError("front_end passt needs sample_rate 32000")
        window = torch.hann_window(800, periodic=False)
        self.mels = MelSpectrogram(1024, system.hop_samples, window, self._filters(0, 0))

    def _filters(self, low: int, high: int) -> Tensor:
        return kaldi_filters(32000, 1024, self.bands, low, 15000 + high)

    def forward(self, waveforms: Tensor) -> Tensor:
        filters = self._filters(*self.band_jitter).to(waveforms) if any(self.band_jitter) else None
        mels = self.mels(pre_emphasised(peak_normalised(waveforms, self.system)), filters)
        return (torch.log(mels + 1e-5) + 4.5) / 5
