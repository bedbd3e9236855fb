"""YAMNet (Plakal and Ellis), a MobileNetV1 trained on AudioSet's clip tags."""

import math
from pathlib import Path

import h5py
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sed.config import Settings, System, setting
from sed.models.audioset import YAMNET
from sed.models.encoders.base import Encoder, Features
from sed.models.encoders.spectrogram import as_image
from sed.models.mels import MelSpectrogram, kaldi_filters
from sed.models.time import to_length

CHANNELS = (1, 32, 64, 128, 128, 256, 256, 512, 512, 512, 512, 512, 512, 1024, 1024)
"""Of the input, then of each layer."""
STRIDED = (1, 3, 5, 7, 13)
HOP = 160
PATCH = 96  # Hops.


def stride_at(layer: int) -> int:
    """Mel frames for each of the layer's steps."""
    return 2 ** sum(strided <= layer for strided in STRIDED)


class ConvLayer(nn.ModuleDict):
    """Its batch norms are folded into its convolutions, so their statistics never change."""

    def __init__(self, number: int) -> None:
        super().__init__()
        before, after = CHANNELS[number - 1 : number + 1]
        self.strided = number in STRIDED
        stride, padding = (2, 0) if self.strided else (1, 1)
        if number == 1:
            self["conv"] = nn.Conv2d(before, after, 3, stride, padding)
        else:
            self["depthwise_conv"] = nn.Conv2d(before, before, 3, stride, padding, groups=before)
            self["pointwise_conv"] = nn.Conv2d(before, after, 1)
        for weight in self.parameters():
            if weight.dim() > 1:
                nn.init.kaiming_normal_(weight)

    def forward(self, x: Tensor) -> Tensor:
        """(batch, channels, time, frequency). As in TensorFlow, a stride pads after only."""
        x = F.pad(x, (0, 1, 0, 1)) if self.strided else x
        for convolution in self.values():
            x = convolution(x).relu_()
        return x


class Yamnet(Encoder):
    """A frame is the chosen layers' means over frequency, normalised, side by side."""

    name = "yamnet"
    defaults = {"sample_rate": 16000}
    mel_bands = 64
    published = YAMNET

    class Options(Settings):
        yamnet_layers: tuple[int, ...] = setting((6, 9), "the layers to read", within=(1, 14))

    def __init__(self, system: System) -> None:
        super().__init__(system)
        self.read = self.layers_read()
        self.width = sum(CHANNELS[number] for number in self.read)
        self.stride = stride_at(min(self.read))
        self.step_seconds: float | None = self.stride * HOP / self.sample_rate
        filters = kaldi_filters(16000, 512, 64, 125, 7500)
        self.mels = MelSpectrogram(512, HOP, torch.hann_window(400), filters, power=1)
        self.layers = nn.ModuleList(ConvLayer(number + 1) for number in range(max(self.read)))

    def layers_read(self) -> tuple[int, ...]:
        return self.options.yamnet_layers

    def features(self, waveforms: Tensor) -> Features:
        return {"mels": (self.mels(waveforms)[..., :-1] + 0.001).log()}

    def forward(self, features: Features, valid_mask: Tensor) -> Tensor:
        # Step j of a layer with stride s is centred on frame s·j + s - 1. The frames put in front
        # move that to the middle of the time that the step stands for.
        frames, lead = features["mels"].shape[-1], self.stride // 2 - 1
        coarsest = stride_at(max(self.read))
        trail = -(lead + frames) % coarsest
        x = as_image(F.pad(features["mels"], (lead, trail), mode="replicate").mT)
        means = {}
        for number, layer in enumerate(self.layers, 1):
            x = layer(x)
            if number in self.read:
                means[number] = _finer(x.mean(3), stride_at(number) // self.stride)
        steps = [to_length(means[n], math.ceil(frames / self.stride)).mT for n in self.read]
        return torch.cat([F.layer_norm(one, one.shape[-1:]) for one in steps], 2)

    def top_parameters(self) -> list[nn.Parameter]:
        return list(self.layers[-2:].parameters())

    def load_published(self, path: Path) -> None:
        state = {}
        with h5py.File(path) as file:
            for name, module in self.layers.named_modules():
                if isinstance(module, nn.Conv2d):
                    index, kind = name.split(".")
                    folded = _folded(file, f"layer{int(index) + 1}/{kind}")
                    state[f"{name}.weight"], state[f"{name}.bias"] = folded
        self.layers.load_state_dict(state)


def _finer(steps: Tensor, factor: int) -> Tensor:
    """Interpolate (batch, channels, steps), whose step j lies on new step factor·(j + 1) - 1."""
    if factor == 1:
        return steps
    between = F.interpolate(
        steps, (steps.shape[-1] - 1) * factor + 1, mode="linear", align_corners=True
    )
    return F.pad(between, (factor - 1, 0), mode="replicate")


def _keras_tensor(file: h5py.File, layer: str, name: str) -> Tensor:
    return torch.from_numpy(file[f"{layer}/{layer}/{name}:0"][()])


def _folded(file: h5py.File, layer: str) -> tuple[Tensor, Tensor]:
    """The weight and the bias of a convolution together with its batch norm."""
    if "depthwise" in layer:
        kernel = _keras_tensor(file, layer, "depthwise_kernel").permute(2, 3, 0, 1)
    else:
        kernel = _keras_tensor(file, layer, "kernel").permute(3, 2, 0, 1)
    beta, mean, variance = (
        _keras_tensor(file, f"{layer}/bn", name)
        for name in ("beta", "moving_mean", "moving_variance")
    )
    scale = (variance + 1e-4).rsqrt()
    return kernel * scale[:, None, None, None], beta - mean * scale


class YamnetPatches(Yamnet):
    """As it was trained: on patches of 0.96 s. Its own classifier works on nothing else.

    A frame is the last layer's mean over a patch. The patches overlap by about half.
    """

    name = "yamnet_patches"

    class Options(Settings):
        """It has none."""

    def __init__(self, system: System) -> None:
        super().__init__(system)
        self.step_seconds = None

    def layers_read(self) -> tuple[int, ...]:
        return (14,)

    def forward(self, features: Features, valid_mask: Tensor) -> Tensor:
        mels = features["mels"].mT
        frames = mels.shape[1]
        count = max(1, round(2 * frames / PATCH))
        middles = torch.arange(1, 2 * count, 2, device=mels.device) * frames // (2 * count)
        places = middles[:, None] + torch.arange(-PATCH // 2, PATCH // 2, device=mels.device)
        places = places.abs() % (2 * frames - 2)  # Mirrored at the window's ends.
        x = as_image(mels[:, places.minimum(2 * frames - 2 - places)].flatten(0, 1))
        for layer in self.layers:
            x = layer(x)
        return x.mean((2, 3)).unflatten(0, (-1, count))

    @staticmethod
    def read_classifier(path: Path) -> dict[str, Tensor]:
        """The published linear layer from a frame to the logits of its 521 classes."""
        with h5py.File(path) as file:
            kernel, bias = (_keras_tensor(file, "logits", name) for name in ("kernel", "bias"))
        return {"weight": kernel.T, "bias": bias}
