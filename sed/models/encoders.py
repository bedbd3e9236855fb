"""Encoders turn a front end's (batch, rows, hops) into tokens. PaSST has its own module."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sed.config import System
from sed.models.front_ends import FrontEnd


class Encoded(NamedTuple):
    tokens: Tensor
    """(batch, time, bands, width)"""
    summary: Tensor | None = None
    """(batch, width), where the encoder has its own view of the whole clip."""


class Encoder(nn.Module):
    width: int
    stride: int
    """Hops in one step of the output."""
    bands = 1

    def top_parameters(self) -> list[nn.Parameter]:
        """Those that `encoder_top_scale` applies to."""
        return []


class ConvEncoder(Encoder):
    """A few strided convolutions, then dilated ones over time. Sized for a CPU."""

    def __init__(self, system: System, front_end: FrontEnd) -> None:
        super().__init__()
        self.width, self.mels = system.width, front_end.bands
        self.stride = round(system.frame_seconds / system.hop_seconds)
        channels = [1, *(system.conv_channels * factor for factor in (1, 2, 4, 4))]
        layers: list[nn.Module] = []
        for n, (before, after) in enumerate(pairwise(channels)):
            step = self.stride if n == 1 else 1
            convolution = nn.Conv2d(before, after, (3, step + 2), (2, step), 1, bias=False)
            layers += [convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
        self.spectral = nn.Sequential(*layers)
        self.project = nn.Linear(channels[-1] * -(-self.mels // 16), self.width)
        states = front_end.rows - self.mels
        self.project_states = nn.Conv1d(states, self.width, 1) if states else None
        self.dropout = nn.Dropout1d(system.encoder_dropout)
        self.temporal = nn.ModuleList(
            nn.Sequential(
                nn.BatchNorm1d(self.width),
                nn.GELU(),
                nn.Conv1d(self.width, self.width, 3, padding=dilation, dilation=dilation),
            )
            for dilation in (1, 2, 4)
        )

    def forward(self, features: Tensor, summarise: bool = True) -> Encoded:
        mels = features[:, None, : self.mels].contiguous(memory_format=torch.channels_last)
        maps = self.dropout(self.spectral(mels).flatten(1, 2))
        x = self.project(maps.mT).mT
        if self.project_states is not None:
            states = features[:, self.mels :, : x.shape[-1] * self.stride]
            x = x + self.project_states(self.dropout(F.avg_pool1d(states, self.stride)))
        for block in self.temporal:
            x = x + block(x)
        return Encoded(x.mT[:, :, None])


class Gate(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.linear = nn.Conv2d(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        return self.linear(x) * x.sigmoid()


class CrnnEncoder(Encoder):
    """The seven gated convolutions of the DCASE 2023 baseline."""

    stride = 4

    def __init__(self, system: System, front_end: FrontEnd) -> None:
        super().__init__()
        self.mels = bands = front_end.bands
        channels = [1, *(system.conv_channels * factor for factor in (1, 2, 4, 8, 8, 8, 8))]
        layers: list[nn.Module] = []
        for n, (before, after) in enumerate(pairwise(channels)):
            layers += [
                nn.Conv2d(before, after, 3, padding=1),
                nn.BatchNorm2d(after),
                Gate(after),
                nn.Dropout(system.encoder_dropout),
                nn.AvgPool2d((min(2, bands), 2 if n < 2 else 1)),
            ]
            bands = max(1, bands // 2)
        self.layers, self.width = nn.Sequential(*layers), channels[-1]

    def forward(self, features: Tensor, summarise: bool = True) -> Encoded:
        mels = features[:, None, : self.mels].contiguous(memory_format=torch.channels_last)
        return Encoded(self.layers(mels).permute(0, 3, 2, 1))


class ResNetEncoder(Encoder):
    """SEDT's backbone: ResNet-50, last stage dilated; stem, first stage and batch norm frozen."""

    width, stride = 2048, 16

    def __init__(self, front_end: FrontEnd) -> None:
        import timm  # Imported late: it takes seconds, and only this encoder needs it.

        super().__init__()
        self.mels, self.bands = front_end.bands, -(-front_end.bands // 16)
        self.colour = nn.Conv2d(1, 3, 1)
        self.resnet = timm.create_model("resnet50", num_classes=0, output_stride=16)
        for name, module in self.resnet.named_modules():
            if isinstance(module, nn.BatchNorm2d) or name in ("conv1", "layer1"):
                module.requires_grad_(False)

    def train(self, mode: bool = True) -> "ResNetEncoder":
        return super().train(False)  # Keeps ImageNet's batch statistics.

    def forward(self, features: Tensor, summarise: bool = True) -> Encoded:
        image = self.colour(features[:, None, : self.mels].mT)
        maps = self.resnet.forward_features(image.contiguous(memory_format=torch.channels_last))  # type: ignore[operator]
        return Encoded(maps.permute(0, 2, 3, 1))

    def load_public(self, published: dict[str, Tensor]) -> None:
        self.resnet.load_state_dict({k: v for k, v in published.items() if not k.startswith("fc.")})
