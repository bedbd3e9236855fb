"""A few strided convolutions, then dilated ones over time. Sized for a CPU."""

from itertools import pairwise

import torch
from torch import Tensor, nn

from sed.config import FRACTION, POSITIVE, System, setting
from sed.models.encoders.base import Features
from sed.models.encoders.spectrogram import SpectrogramEncoder, as_image
from sed.models.time import on_grid, stretch


class ConvEncoder(SpectrogramEncoder):
    name = "conv"
    reads_states = True

    class Options(SpectrogramEncoder.Options):
        conv_channels: int = setting(16, "channels of the first convolution", within=POSITIVE)
        encoder_dropout: float = setting(0.0, "dropout in the encoder", within=FRACTION)

    def __init__(self, system: System) -> None:
        super().__init__(system)
        self.width, self.stride = system.width, round(system.frame_seconds / system.hop_seconds)
        self.step_seconds = self.stride * system.hop_seconds
        channels = [1, *(self.options.conv_channels * factor for factor in (1, 2, 4, 4))]
        layers: list[nn.Module] = []
        for n, (before, after) in enumerate(pairwise(channels)):
            step = self.stride if n == 1 else 1
            convolution = nn.Conv2d(before, after, (3, step + 2), (2, step), 1, bias=False)
            layers += [convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
        self.spectral = nn.Sequential(*layers)
        self.project = nn.Linear(channels[-1] * -(-self.mel_bands // 16), self.width)
        states = sum(self.state_widths.values())
        self.project_states = nn.Conv1d(states, self.width, 1) if states else None
        self.dropout = nn.Dropout1d(self.options.encoder_dropout)
        self.temporal = nn.ModuleList(
            nn.Sequential(
                nn.BatchNorm1d(self.width),
                nn.GELU(),
                nn.Conv1d(self.width, self.width, 3, padding=dilation, dilation=dilation),
            )
            for dilation in (1, 2, 4)
        )

    def forward(self, features: Features, valid_mask: Tensor) -> Tensor:
        image = as_image(features["mels"])
        if self.state_widths:  # The strides choose the kernel, and so a trained weight's last bits.
            image = torch.empty_like(image, memory_format=torch.channels_last).copy_(image)
        maps = self.dropout(self.spectral(image).flatten(1, 2))
        x = self.project(maps.mT).mT
        if self.project_states is not None:
            states, hops = (
                [features[name] for name in self.state_widths],
                features["mels"].shape[-1],
            )
            # States that are slower than the frames are projected first, which is less work.
            finest = max(one.shape[-1] for one in states)
            count, stride = (
                (x.shape[-1], self.stride) if finest >= x.shape[-1] else (finest, hops / finest)
            )
            pooled = [on_grid(one, stride * one.shape[-1] / hops, count) for one in states]
            projected = self.project_states(self.dropout(torch.cat(pooled, dim=1)))
            x = x + stretch(projected.mT, x.shape[-1]).mT
        for block in self.temporal:
            x = x + block(x)
        return x.mT
