"""EfficientAT's mn04 (Schmid et al. 2023), a MobileNetV3 trained on AudioSet's clip tags.

torchvision has the same trunk, but takes longer to import than a small phase takes to start.
"""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sed.config import POSITIVE, Settings, System, setting
from sed.models.audioset import MN04
from sed.models.encoders.base import Encoder, Features, read_tensors
from sed.models.encoders.spectrogram import as_image
from sed.models.mels import MelSpectrogram, kaldi_filters, pre_emphasised
from sed.models.time import to_length

RATE, FFT, WINDOW, HOP = 32000, 1024, 800, 320
# Kernel, stride, and the channels within, of the output and of any squeeze-excitation.
BLOCKS = (
    *((3, 1, 8, 8, 0), (3, 2, 24, 16, 0), (3, 1, 32, 16, 0)),
    *((5, 2, 32, 16, 8), (5, 1, 48, 16, 16), (5, 1, 48, 16, 16)),
    *((3, 2, 96, 32, 0), (3, 1, 80, 32, 0), (3, 1, 72, 32, 0), (3, 1, 72, 32, 0)),
    *((3, 1, 192, 48, 48), (3, 1, 272, 48, 72)),
    *((5, 2, 272, 64, 72), (5, 1, 384, 64, 96), (5, 1, 384, 64, 96)),
)
FIRST_HARD_SWISH = 7
BY_BAND = {6: 16 * 16, 12: 48 * 8}  # The blocks whose bands are kept, and their widths.
STRIDE = 8  # Mel frames for each step of the first of those.


class Block(nn.Module):
    """An inverted residual. Its batch norms are folded into its convolutions."""

    def __init__(self, number: int, before: int) -> None:
        super().__init__()
        kernel, stride, within, after, squeezed = BLOCKS[number - 1]
        self.activation = (nn.Hardswish if number >= FIRST_HARD_SWISH else nn.ReLU)(inplace=True)
        self.expand = nn.Conv2d(before, within, 1) if within != before else None
        self.depthwise = nn.Conv2d(within, within, kernel, stride, kernel // 2, groups=within)
        self.gate: nn.Module | None = None
        if squeezed:
            layers = nn.Linear(within, squeezed), nn.ReLU(), nn.Linear(squeezed, within)
            self.gate = nn.Sequential(*layers, nn.Sigmoid())
        self.project = nn.Conv2d(within, after, 1)
        self.skips = stride == 1 and before == after

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The output and the depthwise convolution's, each (batch, channels, bands, time)."""
        within = self.activation(self.expand(x)) if self.expand else x
        within = self.activation(self.depthwise(within))
        gated = within * self.gate(within.mean((2, 3)))[..., None, None] if self.gate else within
        return x + self.project(gated) if self.skips else self.project(gated), within


class Mn04(Encoder):
    """A frame is several blocks' means over frequency, and two blocks' bands, side by side.

    It takes audio of any rate as it comes. The spectrum is that of the same sound at 32 kHz.
    """

    name = "mn04"
    mel_bands = 128
    published = MN04

    class Options(Settings):
        mn04_blocks: tuple[int, ...] = setting(
            (6, 10, 12, 15, 16), "the blocks whose means are read", within=(6, 16)
        )
        mn04_speed: float = setting(
            1.0, "it hears the audio as if played this many times faster", within=POSITIVE
        )

    def __init__(self, system: System) -> None:
        super().__init__(system)
        scale = system.sample_rate * self.options.mn04_speed / RATE
        fft, hop = 2 * round(FFT * scale / 2), round(HOP * scale)
        self.step_seconds = STRIDE * hop / system.sample_rate
        window = torch.hann_window(round(WINDOW * scale), periodic=False)
        self.mels = MelSpectrogram(fft, hop, window, _filters(fft))
        self.stem = nn.Conv2d(1, 8, 3, 2, 1)
        widths = [8, *(block[3] for block in BLOCKS)]
        self.blocks = nn.ModuleList(Block(n + 1, widths[n]) for n in range(len(BLOCKS)))
        self.last = nn.Conv2d(64, 384, 1)
        within = [8, *(block[2] for block in BLOCKS), 384]
        self.width = sum(within[n] for n in self.options.mn04_blocks) + sum(BY_BAND.values())

    def features(self, waveforms: Tensor) -> Features:
        return {"mels": (torch.log(self.mels(pre_emphasised(waveforms)) + 1e-5) + 4.5) / 5}

    def maps(self, mels: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        """What each block gives. The stem and the last convolution count as blocks 0 and 16."""
        yield (x := F.hardswish(self.stem(as_image(mels)))), x
        for block in self.blocks:
            x, within = block(x)
            yield x, within
        yield (x := F.hardswish(self.last(x))), x

    def forward(self, features: Features, valid_mask: Tensor) -> Tensor:
        # Step j of a block with stride s is centred on frame s·j. Leaving out the first frames
        # moves that to the middle of the time that the step stands for.
        mels, averaged = features["mels"], self.options.mn04_blocks
        moved = to_length(mels[..., STRIDE // 2 :], mels.shape[-1])
        maps = list(islice(self.maps(moved), max(*averaged, *BY_BAND) + 1))
        read = [maps[n][0].flatten(1, 2) for n in BY_BAND] + [maps[n][1].mean(2) for n in averaged]
        normalised = (F.layer_norm(one.mT, one.shape[1:2]).mT for one in read)
        return torch.cat([_finer(one, read[0].shape[-1]) for one in normalised], 1).mT

    def top_parameters(self) -> list[nn.Parameter]:
        return [*self.blocks[-3:].parameters(), *self.last.parameters()]

    def load_published(self, path: Path) -> None:
        """The file has its layers in the order of ours, under other names."""
        tensors, layers = read_tensors(path), []
        for name, weight in tensors.items():
            layer = name.removesuffix(".weight")
            if name.startswith("features.") and weight.dim() == 2:
                layers.append((weight, tensors[f"{layer}.bias"]))
            elif weight.dim() == 4:
                norm = f"{layer.removesuffix('0')}1"
                scale = tensors[f"{norm}.weight"] * (tensors[f"{norm}.running_var"] + 1e-3).rsqrt()
                bias = tensors[f"{norm}.bias"] - scale * tensors[f"{norm}.running_mean"]
                layers.append((weight * scale[:, None, None, None], bias))
        values = (tensor for layer in layers for tensor in layer)
        self.load_state_dict(dict(zip(self.state_dict(), values, strict=True)))


def _filters(fft: int) -> Tensor:
    """The published filters, for an FFT of another length whose bins are as wide.

    They undo what differs at another rate: the FFT's gain, and that of the pre-emphasis.
    """
    bins = torch.arange(fft // 2 + 1)
    published, here = (1 + 0.97**2 - 1.94 * torch.cos(2 * torch.pi * bins / n) for n in (FFT, fft))
    filters = F.pad(kaldi_filters(RATE, FFT, 128, 0, 15000), (0, fft // 2 - FFT // 2))
    return filters * published / here * (FFT / fft) ** 2


def _finer(steps: Tensor, count: int) -> Tensor:
    """Interpolate (batch, channels, steps), each on one of the `count` new steps, as strides do."""
    factor = next(n for n in (1, 2, 4) if n * steps.shape[-1] >= count)
    if factor > 1 and steps.shape[-1] > 1:
        size = (steps.shape[-1] - 1) * factor + 1
        steps = F.interpolate(steps, size, mode="linear", align_corners=True)
    return to_length(steps, count)
