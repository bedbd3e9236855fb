"""The transformer of Miyazaki et al. (2020): a learned tag token goes before the frames."""

import torch
from torch import Tensor, nn

from sed.config import System
from sed.models.attention import sinusoids
from sed.models.contexts.transformer import TemporalTransformer


class TagTokenTransformer(TemporalTransformer):
    name = "tag_token"
    reads_grid, takes_normalised, tags_clips = False, True, True

    def __init__(self, system: System, input_width: int, tokens_per_step: int) -> None:
        super().__init__(system, input_width, tokens_per_step)
        self.tag_token = nn.Parameter(torch.randn(system.width))  # As large as a normalised frame.

    def positions(self, x: Tensor) -> Tensor:
        return sinusoids(torch.arange(x.shape[1], device=x.device), x.shape[2])

    def encode(self, x: Tensor) -> tuple[Tensor, Tensor]:
        tokens = super().forward(torch.cat([self.tag_token.expand(len(x), 1, -1), x], dim=1))
        return tokens[:, 1:], tokens[:, 0]

    def forward(self, x: Tensor) -> Tensor:
        return self.encode(x)[0]
