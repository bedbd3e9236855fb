"""PaSST (Koutini et al. 2022), under the names of its public checkpoint."""

from pathlib import Path

import torch
from torch import Tensor, nn

from sed.config import System
from sed.download.weights import PublishedFile
from sed.errors import UserError
from sed.models.attention import EncoderBlock
from sed.models.encoders.base import Encoded, Features, read_tensors
from sed.models.encoders.spectrogram import SpectrogramEncoder

FRAME_BLOCK = 10
STRIDE = 10
TIME_PATCHES = 99
AUDIOSET_HEADS = {
    f"{layer}.{kind}" for layer in ("head.0", "head.1", "head_dist") for kind in ("weight", "bias")
}


class Passt(SpectrogramEncoder):
    """Frames come from the tenth block; the summary is the mean patch after the twelfth."""

    name = "passt"
    defaults = {"front_end": "passt", "sample_rate": 32000, "hop_seconds": 0.01}
    width, bands = 768, 12
    published = PublishedFile(
        "passt-s-f128-p16-s10-ap.476-swa.pt",
        "https://github.com/kkoutini/PaSST/releases/download/v0.0.1-audioset/"
        "passt-s-f128-p16-s10-ap.476-swa.pt",
        sha256=None,
        size=None,
        licence="Apache 2.0",
    )

    def __init__(self, system: System) -> None:
        super().__init__(system)
        if self.mel_bands != 128 or not 16 <= system.hops <= 1005:
            raise UserError("encoder passt needs 128 mels and at most 1,000 hops in a window")
        self.step_seconds = STRIDE * system.hop_seconds

        def embedding(*shape: int) -> nn.Parameter:
            return nn.Parameter(0.02 * torch.randn(*shape))

        self.cls_token, self.dist_token = embedding(1, 1, 768), embedding(1, 1, 768)
        self.new_pos_embed = embedding(1, 2, 768)
        self.freq_new_pos_embed = embedding(1, 768, self.bands, 1)
        self.time_new_pos_embed = embedding(1, 768, 1, TIME_PATCHES)
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(1, 768, 16, STRIDE)})
        self.blocks = nn.ModuleList(EncoderBlock(768, 12, 1e-6) for _ in range(12))
        self.norm = nn.LayerNorm(768, 1e-6)

    def forward(self, features: Features, valid_mask: Tensor) -> Encoded:
        patches = self.patch_embed["proj"](features["mels"][:, None])
        steps = patches.shape[-1]
        first = int(torch.randint(TIME_PATCHES - steps + 1, ())) if self.training else 0
        patches = patches + self.time_new_pos_embed[..., first : first + steps]
        patches = patches + self.freq_new_pos_embed
        special = torch.cat([self.cls_token, self.dist_token], dim=1) + self.new_pos_embed
        x = torch.cat([special.expand(len(patches), -1, -1), patches.flatten(2).mT], dim=1)
        for block in self.blocks[:FRAME_BLOCK]:
            x = block(x)
        tokens = x[:, 2:].unflatten(1, (self.bands, steps)).transpose(1, 2)
        return Encoded(tokens, lambda: self._last(x).mean(1), lambda: self._last(x))

    def _last(self, x: Tensor) -> Tensor:
        for block in self.blocks[FRAME_BLOCK:]:
            x = block(x)
        return self.norm(x)[:, 2:]

    def top_parameters(self) -> list[nn.Parameter]:
        return [*self.blocks[-4:].parameters(), *self.norm.parameters()]

    def load_published(self, path: Path) -> None:
        published = read_tensors(path)
        self.load_state_dict({k: v for k, v in published.items() if k not in AUDIOSET_HEADS})
