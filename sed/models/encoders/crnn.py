"""The seven gated convolutions of the DCASE 2023 baseline."""

from itertools import pairwise

from torch import Tensor, nn

from sed.config import FRACTION, POSITIVE, System, setting
from sed.models.encoders.base import Encoded, Features
from sed.models.encoders.spectrogram import SpectrogramEncoder, as_image


class Gate(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.linear = nn.Conv2d(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(x) * x.sigmoid()


class CrnnEncoder(SpectrogramEncoder):
    name = "crnn"

    class Options(SpectrogramEncoder.Options):
        conv_channels: int = setting(16, "channels of the first convolution", within=POSITIVE)
        encoder_dropout: float = setting(0.0, "dropout in the encoder", within=FRACTION)

    def __init__(self, system: System) -> None:
        super().__init__(system)
        self.step_seconds, bands = 4 * system.hop_seconds, self.mel_bands
        channels = [1, *(self.options.conv_channels * factor for factor in (1, 2, 4, 8, 8, 8, 8))]
        layers: list[nn.Module] = []
        for n, (before, after) in enumerate(pairwise(channels)):
            layers += [
                nn.Conv2d(before, after, 3, padding=1),
                nn.BatchNorm2d(after),
                Gate(after),
                nn.Dropout(self.options.encoder_dropout),
                nn.AvgPool2d((min(2, bands), 2 if n < 2 else 1)),
            ]
            bands = max(1, bands // 2)
        self.layers, self.width = nn.Sequential(*layers), channels[-1]

    def forward(self, features: Features, valid_mask: Tensor) -> Encoded:
        return Encoded(self.layers(as_image(features["mels"])).permute(0, 3, 2, 1))
