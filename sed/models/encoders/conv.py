"""A few strided convolutions, then dilated ones over time. Sized for a CPU."""

from collections.abc import Iterable
from itertools import islice, pairwise, tee

import torch
from torch import Tensor, nn

from sed.config import FRACTION, POSITIVE, System, setting
from sed.models.encoders.base import Features
from sed.models.encoders.spectrogram import SpectrogramEncoder, as_image
from sed.models.time import on_grid, stretch

STATISTICS_BATCHES = 8


class ConvEncoder(SpectrogramEncoder):
    name = "conv"
    reads_states = True

    class Options(SpectrogramEncoder.Options):
        conv_channels: int = setting(16, "channels of the first convolution", within=POSITIVE)
        encoder_dropout: float = setting(0.0, "dropout in the encoder", within=FRACTION)
        read_background: bool = setting(
            False, "with remove_background, also read the mels as they were, for steady sounds"
        )
        standardise_states: bool = setting(
            False, "scale each channel of the frozen encoders by its mean and deviation in training"
        )

    def __init__(self, system: System) -> None:
        super().__init__(system)
        self.width, self.stride = system.width, round(system.frame_seconds / system.hop_seconds)
        self.step_seconds = self.stride * system.hop_seconds
        self.reads_background = self.options.read_background and self.options.remove_background
        channels = [
            1 + self.reads_background,
            *(self.options.conv_channels * factor for factor in (1, 2, 4, 4)),
        ]
        layers: list[nn.Module] = []
        for n, (before, after) in enumerate(pairwise(channels)):
            step = self.stride if n == 1 else 1
            convolution = nn.Conv2d(before, after, (3, step + 2), (2, step), 1, bias=False)
            layers += [convolution, nn.BatchNorm2d(after), nn.ReLU(inplace=True)]
        self.spectral = nn.Sequential(*layers)
        self.project = nn.Linear(channels[-1] * -(-self.mel_bands // 16), self.width)
        states = sum(self.state_widths.values())
        self.project_states = nn.Conv1d(states, self.width, 1) if states else None
        self.standardise: nn.Module = nn.Identity()
        if states and self.options.standardise_states:
            self.standardise = Standardise(states)
        self.dropout = nn.Dropout1d(self.options.encoder_dropout)
        self.temporal = nn.ModuleList(
            nn.Sequential(
                nn.BatchNorm1d(self.width),
                nn.GELU(),
                nn.Conv1d(self.width, self.width, 3, padding=dilation, dilation=dilation),
            )
            for dilation in (1, 2, 4)
        )

    def fit(self, batches: Iterable[Tensor]) -> None:
        batches, again = tee(batches)
        super().fit(batches)
        if isinstance(self.standardise, Standardise):
            first = islice(again, STATISTICS_BATCHES)
            with torch.no_grad():
                self.standardise.fit(torch.cat([self._states(self.analyse(one)) for one in first]))

    def forward(self, features: Features, valid_mask: Tensor) -> Tensor:
        image = as_image(features["mels"])
        if self.reads_background:
            both = features["mels"], features["mels"] + features["background"]
            image = torch.stack(both, -1).permute(0, 3, 1, 2)  # Channels last.
        maps = self.dropout(self.spectral(image).flatten(1, 2))
        x = self.project(maps.mT).mT
        if self.project_states is not None:
            projected = self.project_states(self.dropout(self.standardise(self._states(features))))
            x = x + stretch(projected.mT, x.shape[-1]).mT
        for block in self.temporal:
            x = x + block(x)
        return x.mT

    def _states(self, features: Features) -> Tensor:
        """The frozen encoders', side by side: (batch, channels, steps).

        Those that are slower than the frames stay so until they are projected, which is less work.
        """
        states, hops = [features[name] for name in self.state_widths], features["mels"].shape[-1]
        finest, frames = max(one.shape[-1] for one in states), hops // self.stride
        count, stride = (frames, self.stride) if finest >= frames else (finest, hops / finest)
        return torch.cat([on_grid(one, stride * one.shape[-1] / hops, count) for one in states], 1)


class Standardise(nn.Module):
    mean: Tensor
    deviation: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(channels, 1))
        self.register_buffer("deviation", torch.ones(channels, 1))

    def fit(self, states: Tensor) -> None:
        deviation, mean = torch.std_mean(states.float(), (0, 2))
        self.mean.copy_(mean[:, None])
        # A channel that hardly moves in this audio must not be blown up in other audio.
        self.deviation.copy_(deviation[:, None] + 0.1 * deviation.mean() + 1e-6)

    def forward(self, states: Tensor) -> Tensor:
        return (states - self.mean) / self.deviation
