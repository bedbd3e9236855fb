"""The gated convolutions of the DCASE 2023 baseline, and of PMAM."""

from itertools import pairwise

from torch import Tensor, nn

from sed.config import FRACTION, POSITIVE, System, setting
from sed.models.encoders.base import Encoded, Features
from sed.models.encoders.spectrogram import SpectrogramEncoder, as_image


class Gate(nn.Module):
    def __init__(self, channels: int, by_context: bool) -> None:
        super().__init__()
        self.linear, self.by_context = nn.Conv2d(channels, channels, 1), by_context

    def forward(self, x: Tensor) -> Tensor:
        return x * self.linear(x).sigmoid() if self.by_context else self.linear(x) * x.sigmoid()


class CrnnEncoder(SpectrogramEncoder):
    name = "crnn"
    factors: tuple[int, ...] = (1, 2, 4, 8, 8, 8, 8)
    """Each layer's channels, in multiples of `conv_channels`."""
    pools: tuple[tuple[int, int], ...] = ((2, 2), (2, 2), (1, 2), (1, 2), (1, 2), (1, 2), (1, 2))
    """Each layer's pooling over time and over frequency."""

    class Options(SpectrogramEncoder.Options):
        conv_channels: int = setting(16, "channels of the first convolution", within=POSITIVE)
        encoder_dropout: float = setting(0.0, "dropout in the encoder", within=FRACTION)
        context_gating: bool = setting(False, "gates are x·σ(Wx), and not Wx·σ(x)")
        norm_eps: float = setting(1e-5, "added to the batch norms' variance", within=POSITIVE)

    def __init__(self, system: System) -> None:
        super().__init__(system)
        self.step_seconds, bands = 4 * system.hop_seconds, self.mel_bands
        channels = [1, *(self.options.conv_channels * factor for factor in self.factors)]
        layers: list[nn.Module] = []
        for (before, after), (in_time, in_bands) in zip(
            pairwise(channels), self.pools, strict=True
        ):
            layers += [
                nn.Conv2d(before, after, 3, padding=1),
                nn.BatchNorm2d(after, self.options.norm_eps),
                Gate(after, self.options.context_gating),
                nn.Dropout(self.options.encoder_dropout),
                nn.AvgPool2d((min(in_bands, bands), in_time)),
            ]
            bands = max(1, bands // in_bands)
        self.layers, self.width = nn.Sequential(*layers), channels[-1]

    def forward(self, features: Features, valid_mask: Tensor) -> Encoded:
        return Encoded(self.layers(as_image(features["mels"])).permute(0, 3, 2, 1))


class PmamCnn(CrnnEncoder):
    """The ten layers that run beside PaSST in PMAM."""

    name = "pmam_cnn"
    factors = (1, 1, 2, 2, 4, 4, 8, 8, 16, 24)
    pools = ((2, 2), (1, 1), (2, 2), (1, 1), (1, 2), (1, 2), (1, 2), (1, 2), (1, 2), (1, 1))
