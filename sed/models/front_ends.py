"""Front ends: (batch, samples) to (batch, rows, hops). Nothing here is trained.

The first `bands` rows are a log-mel spectrogram, which is what augmentation works on.
"""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torchaudio.compliance.kaldi import get_mel_banks
from torchaudio.functional import melscale_fbanks

from sed.config import System
from sed.errors import UserError


def peak_normalised(waveforms: Tensor) -> Tensor:
    return waveforms / (waveforms.abs().amax(-1, keepdim=True) + 1e-10)


class FrontEnd(nn.Module):
    window: Tensor
    filters: Tensor
    cached = False
    """Whether the output is kept on disk. It is then always rounded as it is there, to float16."""

    def __init__(self, system: System, fft: int, window: Tensor, filters: Tensor) -> None:
        super().__init__()
        self.system, self.fft = system, fft
        self.rows = self.bands = filters.shape[0]
        self.register_buffer("window", window, persistent=False)
        self.register_buffer("filters", filters, persistent=False)

    def forward(self, waveforms: Tensor, jitter: tuple[int, int] = (0, 0)) -> Tensor:
        with torch.autocast(waveforms.device.type, enabled=False):
            features = self.features(waveforms, jitter)[..., : self.system.hops]
        if self.system.remove_background:
            features[:, : self.bands] -= self._background(features[:, : self.bands], waveforms)
        return features.half().float() if self.cached else features

    def features(self, waveforms: Tensor, jitter: tuple[int, int]) -> Tensor:
        raise NotImplementedError

    def fit(self, batches: Iterable[Tensor]) -> None:
        """Learn whatever statistics of the training audio the front end needs."""

    def power(self, waveforms: Tensor, hop: int | None = None) -> Tensor:
        spectrum = torch.stft(
            waveforms,
            self.fft,
            hop or self.system.hop_samples,
            len(self.window),
            self.window,
            return_complex=True,
        )
        return spectrum.real.square() + spectrum.imag.square()

    def _background(self, spectrogram: Tensor, waveforms: Tensor) -> Tensor:
        """Each band's lower quartile over the hops that are not padding."""
        hops = waveforms[:, : self.system.hops * self.system.hop_samples]
        silent = hops.unflatten(1, (self.system.hops, -1)).abs().amax(-1) == 0
        silent &= ~silent.all(-1, keepdim=True)
        ordered = spectrogram.masked_fill(silent[:, None], math.inf).sort(-1).values
        quartile = (~silent).sum(-1) // 4
        return ordered.take_along_dim(quartile[:, None, None], dim=-1)


def mel_filters(
    system: System, fft: int, bands: int, scale: str, norm: str | None = None
) -> Tensor:
    rate = system.sample_rate
    return melscale_fbanks(fft // 2 + 1, 0, rate / 2, bands, rate, norm, scale).T.contiguous()


class PlainFrontEnd(FrontEnd):
    """64 mels, with an analysis window that follows the hop."""

    cached = True

    def __init__(self, system: System) -> None:
        shortest = max(1.5 * system.hop_samples, 0.016 * system.sample_rate)
        fft = 2 ** math.ceil(math.log2(shortest))
        super().__init__(
            system, fft, torch.hann_window(fft), mel_filters(system, fft, 64, "slaney")
        )

    def features(self, waveforms: Tensor, jitter: tuple[int, int]) -> Tensor:
        mels = self.filters @ self.power(peak_normalised(waveforms))
        return (torch.log(mels + 1e-5) + 2) / 5


class PasstFrontEnd(FrontEnd):
    def __init__(self, system: System) -> None:
        if system.sample_rate != 32000:
            raise UserError("front_end passt needs sample_rate 32000")
        window = torch.hann_window(800, periodic=False)
        super().__init__(system, 1024, window, self._kaldi_filters(0, 0))

    @staticmethod
    def _kaldi_filters(low: int, high: int) -> Tensor:
        filters, _ = get_mel_banks(128, 1024, 32000, low, 15000 + high, 100.0, -500.0, 1.0)
        return nn.functional.pad(filters, (0, 1))

    def features(self, waveforms: Tensor, jitter: tuple[int, int]) -> Tensor:
        filters = self._kaldi_filters(*jitter).to(self.filters) if any(jitter) else self.filters
        waveforms = peak_normalised(waveforms)
        emphasised = waveforms[:, 1:] - 0.97 * waveforms[:, :-1]
        return (torch.log(filters @ self.power(emphasised) + 1e-5) + 4.5) / 5


class DcaseFrontEnd(FrontEnd):
    """The DCASE 2023 baseline's: decibels of 128 magnitude mels, scaled to [-1, 1] per clip."""

    def __init__(self, system: System) -> None:
        window = torch.hamming_window(2048, periodic=False)
        super().__init__(system, 2048, window, mel_filters(system, 2048, 128, "htk"))

    def features(self, waveforms: Tensor, jitter: tuple[int, int]) -> Tensor:
        mels = self.filters @ self.power(waveforms).sqrt()
        decibels = (20 * mels.clamp_min(1e-5).log10()).clamp(-50, 80)
        low, high = decibels.amin((1, 2), keepdim=True), decibels.amax((1, 2), keepdim=True)
        return 2 * (decibels - low) / (high - low + 1e-8) - 1


class StandardisedFrontEnd(FrontEnd):
    """Log-mels less each band's training mean, over its deviation."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, system: System, window: Tensor, bands: int, scale: str) -> None:
        super().__init__(system, 2048, window, mel_filters(system, 2048, bands, scale))
        self.register_buffer("mean", torch.zeros(bands, 1))
        self.register_buffer("deviation", torch.ones(bands, 1))

    def compress(self, mels: Tensor) -> Tensor:
        raise NotImplementedError

    def log_mels(self, waveforms: Tensor) -> Tensor:
        return self.compress(self.filters @ self.power(waveforms).sqrt())

    def features(self, waveforms: Tensor, jitter: tuple[int, int]) -> Tensor:
        return (self.log_mels(waveforms) - self.mean) / self.deviation

    def fit(self, batches: Iterable[Tensor]) -> None:
        columns = torch.cat(
            [self.log_mels(batch).transpose(0, 1).flatten(1) for batch in batches], 1
        )
        self.mean.copy_(columns.mean(1, keepdim=True))
        self.deviation.copy_(columns.std(1, keepdim=True).clamp_min(1e-3))


class SedtFrontEnd(StandardisedFrontEnd):
    def __init__(self, system: System) -> None:
        window = torch.hamming_window(min(2048, round(0.04 * system.sample_rate)), periodic=False)
        super().__init__(system, window, 64, "slaney")

    def compress(self, mels: Tensor) -> Tensor:
        decibels = 20 * mels.clamp_min(1e-5).log10()
        return decibels.maximum(decibels.amax((1, 2), keepdim=True) - 80)


class EpicFrontEnd(StandardisedFrontEnd):
    """The spectrogram of EPIC-Sounds' baselines."""

    def __init__(self, system: System) -> None:
        super().__init__(system, torch.hann_window(round(0.01 * system.sample_rate)), 128, "htk")

    def compress(self, mels: Tensor) -> Tensor:
        return torch.log(mels + 1e-6)
