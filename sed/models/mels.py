"""Mel spectrograms, for front ends and for the encoders that bring their own."""

from collections.abc import Callable

import torch
from torch import Tensor
from torchaudio.compliance.kaldi import get_mel_banks
from torchaudio.functional import melscale_fbanks

from sed.models.matrix_dsp import banded_product, matrix_energy


class MelSpectrogram(torch.nn.Module):
    """(batch, samples) to (batch, bands, time), of the spectrum's magnitude to the `power`."""

    window: Tensor
    filters: Tensor

    def __init__(self, fft: int, hop: int, window: Tensor, filters: Tensor, power: int = 2) -> None:
        super().__init__()
        self.fft, self.hop, self.power = fft, hop, power
        self.register_buffer("window", window, persistent=False)
        self.register_buffer("filters", filters, persistent=False)

    def forward(self, waveforms: Tensor, filters: Tensor | None = None) -> Tensor:
        filters = self.filters if filters is None else filters
        product: Callable[[Tensor, Tensor], Tensor] = torch.matmul
        if torch.onnx.is_in_onnx_export():
            energy, bins = matrix_energy(waveforms, self.fft, self.hop, self.window)
            filters, product = filters[:, bins.clamp_min(0)] * (bins >= 0), banded_product
        else:
            sizes = self.fft, self.hop, len(self.window)
            spectrum = torch.stft(waveforms, *sizes, self.window, return_complex=True)
            energy = spectrum.real.square() + spectrum.imag.square()
        return product(filters, energy if self.power == 2 else energy.sqrt())


def mel_filters(rate: int, fft: int, bands: int, scale: str, norm: str | None = None) -> Tensor:
    with torch.device("cpu"):  # It looks at its values, which a network built on `meta` lacks.
        return melscale_fbanks(fft // 2 + 1, 0, rate / 2, bands, rate, norm, scale).T.contiguous()


def kaldi_filters(rate: int, fft: int, bands: int, low: float, high: float) -> Tensor:
    filters, _ = get_mel_banks(bands, fft, rate, low, high, 100.0, -500.0, 1.0)
    return torch.nn.functional.pad(filters, (0, 1))


def pre_emphasised(waveforms: Tensor) -> Tensor:
    return waveforms[:, 1:] - 0.97 * waveforms[:, :-1]
