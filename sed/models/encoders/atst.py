"""ATST-Frame (Li et al. 2024), a transformer over patches of all bands and 40 ms."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torchaudio.functional import melscale_fbanks

from sed.config import System
from sed.errors import UserError
from sed.models.audioset import ATST_FRAME
from sed.models.encoders.base import Features
from sed.models.encoders.strong import HOP, HOPS_PER_STEP, StrongEncoder
from sed.models.mels import MelSpectrogram

DEPTH = 12
POSITIONS = 250


class AtstFrame(StrongEncoder):
    name = "atst_frame"
    width, mel_bands = 768, 64
    published, prefix = ATST_FRAME, "model.atst."

    def __init__(self, system: System) -> None:
        from timm.models.vision_transformer import Block  # Imported late: it takes seconds.

        super().__init__(system)
        if system.window_seconds > 10:
            raise UserError("atst_frame takes window_seconds up to 10")
        with torch.device("cpu"):  # It looks at its values, which a network built on `meta` lacks.
            filters = melscale_fbanks(513, 60, 7800, self.mel_bands, 16000).T.contiguous()
        self.mels = MelSpectrogram(1024, HOP, torch.hann_window(1024), filters)
        self.patch_embed = nn.Linear(self.mel_bands * HOPS_PER_STEP, self.width)
        self.pos_embed = nn.Parameter(0.02 * torch.randn(POSITIONS, self.width))
        norm: Any = partial(nn.LayerNorm, eps=1e-6)
        blocks: list[Any] = [Block(self.width, 12, norm_layer=norm) for _ in range(DEPTH)]
        for block in blocks:
            block.compilable = True
        self.blocks, self.norm_frame = nn.Sequential(*blocks), norm(self.width)

    def features(self, waveforms: Tensor) -> Features:
        """The floor follows each clip's own peak, so that a batch changes no result."""
        decibels = 10 * self.mels(waveforms).clamp_min(1e-10).log10()
        decibels = decibels.maximum(decibels.amax((1, 2), keepdim=True) - 80).clamp(-50, 80)
        return {"mels": 2 * (decibels[..., :-1] + 79.6482) / 130.3324 - 1}

    def forward(self, features: Features, valid_mask: Tensor) -> Tensor:
        steps = features["mels"].shape[-1] // HOPS_PER_STEP
        patches = features["mels"][..., : steps * HOPS_PER_STEP].unflatten(2, (steps, -1))
        x = self.patch_embed(patches.transpose(1, 2).flatten(2)) + self.pos_embed[:steps]
        return self.norm_frame(self.blocks(x))

    def top_parameters(self) -> list[nn.Parameter]:
        return [*self.blocks[-4:].parameters(), *self.norm_frame.parameters()]

    def converted(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        state = {
            k.replace("patch_embed.", "", 1): v for k, v in tensors.items() if k != "mask_embed"
        }
        return state | {"pos_embed": tensors["pos_embed"][0, 1:]}  # Row 0 is a class token's.
