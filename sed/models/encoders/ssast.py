"""SSAST (Gong et al. 2022): a distilled DeiT over patches of 16 bands and 16 hops."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sed.config import POSITIVE, System, setting
from sed.errors import UserError
from sed.models.attention import EncoderBlock
from sed.models.encoders.base import Encoded, Features
from sed.models.encoders.classifier import ClassifierEncoder, dropbox_file, under
from sed.models.time import to_length

PATCH = 16
HEAD_WIDTH = 64
PUBLISHED_BANDS = 128 // PATCH


class Ssast(ClassifierEncoder):
    """The summary is the mean of the class token and the distillation token, normalised again."""

    name = "ssast"
    published = dropbox_file("5d8un14h8xthemt", "SSAST-Base-Patch-400.pth")
    tagger_prefix = "mlp_head.1."
    size_keys = ("ssast_width", "ssast_layers")

    class Options(ClassifierEncoder.Options):
        ssast_width: int = setting(768, "of its tokens, 64 for each head", within=POSITIVE)
        ssast_layers: int = setting(12, "its depth", within=POSITIVE)
        ssast_seconds: float = setting(5.12, "a shorter window repeats its last frame up to this")

    def __init__(self, system: System) -> None:
        super().__init__(system)
        self.width = width = self.options.ssast_width
        if width % HEAD_WIDTH:
            raise UserError(f"ssast_width {width} must be a multiple of {HEAD_WIDTH}")
        hops = max(system.hops, round(self.options.ssast_seconds / system.hop_seconds))
        self.bands, self.steps = self.mel_bands // PATCH, -(-hops // PATCH)
        self.step_seconds = PATCH * system.hop_seconds
        self.cls_token, self.dist_token, self.pos_embed = (
            nn.Parameter(0.02 * torch.randn(1, count, width))
            for count in (1, 1, 2 + self.bands * self.steps)
        )
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(1, width, PATCH, PATCH)})
        self.add_state_projections(width)
        depth, heads = self.options.ssast_layers, width // HEAD_WIDTH
        self.blocks = nn.Sequential(*(EncoderBlock(width, heads, 1e-6) for _ in range(depth)))
        self.norm, self.summary_norm = nn.LayerNorm(width, 1e-6), nn.LayerNorm(width)
        self.dropout = nn.Dropout(self.options.encoder_dropout)

    def forward(self, features: Features, valid_mask: Tensor) -> Encoded:
        mels = features["mels"]
        heard = -(-mels.shape[-1] // PATCH)
        patches = self.patch_embed["proj"](to_length(mels, PATCH * self.steps)[:, None])
        window = self.with_states(patches[..., :heard].mT, features).mT
        patches = torch.cat([window, patches[..., heard:]], dim=-1).flatten(2).mT
        special = torch.cat([self.cls_token, self.dist_token], dim=1).expand(len(mels), -1, -1)
        x = self.norm(self.blocks(torch.cat([special, patches], dim=1) + self.pos_embed))
        tokens = x[:, 2:].unflatten(1, (self.bands, self.steps)).transpose(1, 2)
        return Encoded(tokens[:, :heard], lambda: self.dropout(self.summary_norm(x[:, :2].mean(1))))

    def top_parameters(self) -> list[nn.Parameter]:
        return [*self.blocks[-4:].parameters(), *self.norm.parameters()]

    def converted(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Only a fine-tuned file has the summary's norm. Positions stretch to a longer window."""
        own = {k: v for k, v in under("v.", tensors).items() if not k.startswith("head")}
        norm = under("mlp_head.0.", tensors) or self.summary_norm.state_dict()
        own |= {f"summary_norm.{kind}": value for kind, value in norm.items()}
        if (positions := own.get("pos_embed")) is not None:
            grid = positions[:, 2:].mT.unflatten(2, (PUBLISHED_BANDS, -1))
            grid = F.interpolate(grid, (self.bands, self.steps), mode="bilinear")
            own["pos_embed"] = torch.cat([positions[:, :2], grid.flatten(2).mT], dim=1)
        return own
