"""The spectrograms of the published systems."""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional as F

from sed.config import System
from sed.errors import UserError
from sed.models.front_ends.base import FrontEnd, peak_normalised
from sed.models.mels import MelSpectrogram, kaldi_filters, mel_filters, pre_emphasised


def _magnitude_mels(system: System, bands: int, window: Tensor, scale: str) -> MelSpectrogram:
    filters = mel_filters(system.sample_rate, 2048, bands, scale)
    return MelSpectrogram(2048, system.hop_samples, window, filters, power=1)


class PasstFrontEnd(FrontEnd):
    """The spectrogram that PaSST was trained on."""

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


class DcaseFrontEnd(FrontEnd):
    """Decibels of 128 magnitude mels, scaled in each clip to span from `lowest` to 1."""

    name = "dcase"
    bands, lowest = 128, -1

    def __init__(self, system: System) -> None:
        super().__init__(system)
        window = torch.hamming_window(2048, periodic=False)
        self.mels = _magnitude_mels(system, self.bands, window, "htk")

    def forward(self, waveforms: Tensor) -> Tensor:
        decibels = (20 * self.mels(waveforms).clamp_min(1e-5).log10()).clamp(-50, 80)
        low, high = decibels.amin((1, 2), keepdim=True), decibels.amax((1, 2), keepdim=True)
        return (1 - self.lowest) * (decibels - low) / (high - low + 1e-8) + self.lowest


class Dcase2024FrontEnd(DcaseFrontEnd):
    """The DCASE baseline's since April 2024. It keeps the STFT's last frame, the 626th of 10 s."""

    name = "dcase2024"
    extra_steps = 1


class Dcase2023FrontEnd(Dcase2024FrontEnd):
    """The DCASE baseline's until then, whose mels span 0 to 1."""

    name = "dcase2023"
    lowest = 0


class AsfFrontEnd(FrontEnd):
    """Auditory SlowFast's, which SSAST shares on EPIC-Sounds. It is not normalised."""

    name = "asf"
    bands = 128

    def __init__(self, system: System) -> None:
        super().__init__(system)
        window = torch.hann_window(round(0.01 * system.sample_rate))
        self.mels = _magnitude_mels(system, self.bands, window, "htk")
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


class StandardisedFrontEnd(FrontEnd):
    """Log-mels less each band's training mean, over its deviation."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, system: System, window: Tensor, scale: str) -> None:
        super().__init__(system)
        self.mels = _magnitude_mels(system, self.bands, window, scale)
        self.register_buffer("mean", torch.zeros(self.bands, 1))
        self.register_buffer("deviation", torch.ones(self.bands, 1))

    def compress(self, mels: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(self, waveforms: Tensor) -> Tensor:
        return (self.compress(self.mels(waveforms)) - self.mean) / self.deviation

    def fit(self, batches: Iterable[Tensor]) -> None:
        logs = (self.compress(self.mels(batch)) for batch in batches)
        columns = torch.cat([batch.transpose(0, 1).flatten(1) for batch in logs], 1)
        self.mean.copy_(columns.mean(1, keepdim=True))
        self.deviation.copy_(columns.std(1, keepdim=True).clamp_min(1e-3))


class SedtFrontEnd(StandardisedFrontEnd):
    name = "sedt"
    bands = 64

    def __init__(self, system: System) -> None:
        window = torch.hamming_window(min(2048, round(0.04 * system.sample_rate)), periodic=False)
        super().__init__(system, window, "slaney")

    def compress(self, mels: Tensor) -> Tensor:
        decibels = 20 * mels.clamp_min(1e-5).log10()
        return decibels.maximum(decibels.amax((1, 2), keepdim=True) - 80)


class EpicFrontEnd(StandardisedFrontEnd):
    """The mels of EPIC-Sounds' baselines, standardised."""

    name = "epic"
    bands = 128

    def __init__(self, system: System) -> None:
        super().__init__(system, torch.hann_window(round(0.01 * system.sample_rate)), "htk")

    def compress(self, mels: Tensor) -> Tensor:
        return torch.log(mels + 1e-6)
