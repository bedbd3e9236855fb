"""Frame-level MobileNetV3 (Schmid et al. 2025), at two widths."""

from typing import ClassVar, Self

import torch
from torch import Tensor, nn

from sed.config import System
from sed.models.audioset import FRAME_MN06, FRAME_MN10
from sed.models.encoders.base import Features
from sed.models.encoders.spectrogram import as_image
from sed.models.encoders.strong import HOP, StrongEncoder
from sed.models.mels import MelSpectrogram, kaldi_filters, pre_emphasised

# Each strided block's (frequency, time). With the stem's, they leave one band and a step of 40 ms.
STRIDES = {2: (2, 2)} | dict.fromkeys((3, 6, 8, 11, 15), (2, 1))


class FrameMobileNet(StrongEncoder):
    """torchvision's trunk, with one input channel, other strides and plain sigmoid gates."""

    mel_bands = 128
    prefix = "model.frame_mn.features."
    width_factor: ClassVar[float]

    def __init__(self, system: System) -> None:
        from torchvision.models import mobilenet_v3_large  # Imported late: it takes seconds.
        from torchvision.ops import SqueezeExcitation

        super().__init__(system)
        window = torch.hann_window(400, periodic=False)
        self.mels = MelSpectrogram(512, HOP, window, kaldi_filters(16000, 512, 128, 0, 7000))
        self.trunk = mobilenet_v3_large(width_mult=self.width_factor, num_classes=1).features
        self.trunk[0][0] = nn.Conv2d(1, 16, 3, 2, 1, bias=False)
        for number, block in enumerate(self.trunk[1:-1], 1):
            block.use_res_connect &= number not in STRIDES
            for module in block.modules():
                if isinstance(module, SqueezeExcitation):
                    module.scale_activation = nn.Sigmoid()
                elif isinstance(module, nn.Conv2d) and module.groups > 1:
                    module.stride = STRIDES.get(number, (1, 1))
        self.width = self.trunk[-1].out_channels
        self.eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)  # Keeps AudioSet's batch statistics.

    def features(self, waveforms: Tensor) -> Features:
        return {"mels": (self.mels(pre_emphasised(waveforms)).clamp_min(1e-7).log() + 4.5) / 5}

    def forward(self, features: Features, valid_mask: Tensor) -> Tensor:
        return self.trunk(as_image(features["mels"]))[:, :, 0].mT

    def top_parameters(self) -> list[nn.Parameter]:
        return list(self.trunk[-4:].parameters())

    def converted(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        state = {}
        for name, value in tensors.items():  # The gates' linear layers are convolutions here.
            shaped = value[..., None, None] if value.dim() == 2 else value
            state[f"trunk.{name.replace('conc_se_layers.0.', '')}"] = shaped
        return state


class FrameMn06(FrameMobileNet):
    name = "frame_mn06"
    published, width_factor = FRAME_MN06, 0.6


class FrameMn10(FrameMobileNet):
    name = "frame_mn10"
    published, width_factor = FRAME_MN10, 1.0
