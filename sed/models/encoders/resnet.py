"""SEDT's backbone: ResNet-50, last stage dilated; stem, first stage and batch norm frozen."""

from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from sed.config import System
from sed.download.weights import hub_file
from sed.models.encoders.base import Encoded, Features, read_tensors
from sed.models.encoders.spectrogram import SpectrogramEncoder


class ResNetEncoder(SpectrogramEncoder):
    name = "resnet50"
    width = 2048
    published = hub_file("timm/resnet50.tv_in1k", "model.safetensors", "BSD 3-Clause")

    def __init__(self, system: System) -> None:
        import timm  # Imported late: it takes seconds.

        super().__init__(system)
        self.step_seconds, self.bands = 16 * system.hop_seconds, -(-self.mel_bands // 16)
        self.colour = nn.Conv2d(1, 3, 1)
        self.resnet = timm.create_model("resnet50", num_classes=0, output_stride=16)
        for name, module in self.resnet.named_modules():
            if isinstance(module, nn.BatchNorm2d) or name in ("conv1", "layer1"):
                module.requires_grad_(False)

    def train(self, mode: bool = True) -> Self:
        return super().train(False)  # Keeps ImageNet's batch statistics.

    def forward(self, features: Features, valid_mask: Tensor) -> Encoded:
        image = self.colour(features["mels"][:, None].mT)
        maps = self.resnet.forward_features(image.contiguous(memory_format=torch.channels_last))  # type: ignore[operator]
        return Encoded(maps.permute(0, 2, 3, 1))

    def load_published(self, path: Path) -> None:
        tensors = read_tensors(path).items()
        self.resnet.load_state_dict({k: v for k, v in tensors if not k.startswith("fc.")})
