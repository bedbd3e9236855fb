"""YAMNet as it was trained: on patches of 0.96 s. Its own classifier works on nothing else."""

from pathlib import Path

import h5py
import torch
from torch import Tensor

from sed.config import Settings, System
from sed.models.encoders.base import Features
from sed.models.encoders.spectrogram import as_image
from sed.models.encoders.yamnet import Yamnet, keras_tensor

PATCH = 96


class YamnetPatches(Yamnet):
    """A frame is the last layer's mean over a patch. The patches overlap by about half."""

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
            kernel, bias = (keras_tensor(file, "logits", name) for name in ("kernel", "bias"))
        return {"weight": kernel.T, "bias": bias}
