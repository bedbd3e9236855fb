"""Mels of one band, for sounds of any pitch. Nothing in it has a fixed number of hertz."""

import math

import numpy as np
import torch
from torch import Tensor

from sed.config import Settings, System, setting
from sed.errors import UserError
from sed.models.front_ends.base import FrontEnd, peak_normalised
from sed.models.mels import MelSpectrogram

SHORTEST_FFT = 128
KNEE = 1 / 16  # As a share of the band's top. The scale is linear below it, and logarithmic above.


class BandFrontEnd(FrontEnd):
    name = "band"
    cached = True

    class Options(Settings):
        low_hertz: float = setting(0.0, "the band's lower edge")
        high_hertz: float = setting(0.0, "its upper edge; 0 is half the sample rate")
        mel_bands: int = setting(64, "filters between those", within=(16, 256))
        fft_samples: int = setting(0, "length of the FFT; 0 suits the hop", within=(0, 65536))

    def __init__(self, system: System) -> None:
        super().__init__(system)
        options, nyquist = self.options, system.sample_rate / 2
        low, high, self.bands = options.low_hertz, options.high_hertz or nyquist, options.mel_bands
        if not low < high <= nyquist:
            raise UserError(f"low_hertz must be below high_hertz, and that {nyquist:g} or less")
        suited = max(SHORTEST_FFT, 2 ** math.ceil(math.log2(1.5 * system.hop_samples)))
        fft = options.fft_samples or suited
        filters = band_filters(np.fft.rfftfreq(fft, 1 / system.sample_rate), low, high, self.bands)
        self.mels = MelSpectrogram(fft, system.hop_samples, torch.hann_window(fft), filters)

    def forward(self, waveforms: Tensor) -> Tensor:
        return (torch.log(self.mels(peak_normalised(waveforms, self.system)) + 1e-5) + 2) / 5


def band_filters(hertz: np.ndarray, low: float, high: float, bands: int) -> Tensor:
    """(bands, bins) triangles over the FFT's `hertz`. None is narrower than a bin, or empty."""
    knee = KNEE * high
    edges = knee * np.expm1(np.linspace(np.log1p(low / knee), np.log1p(high / knee), bands + 2))
    widths, above = np.maximum(np.diff(edges), hertz[1])[:, None], hertz - edges[1:-1, None]
    return torch.from_numpy(1 - np.maximum(-above / widths[:-1], above / widths[1:])).relu().float()
