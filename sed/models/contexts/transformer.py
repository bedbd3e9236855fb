"""The transformer of SEDT and DiffSED (DiffSED's Eq. 4). A time step may be several tokens."""

import math

import torch
from torch import Tensor, nn

from sed.config import System
from sed.models.attention import Attention, feed_forward, sinusoids, xavier
from sed.models.contexts.base import LayeredContext


def time_encoding(tokens: Tensor, tokens_per_step: int) -> Tensor:
    """SEDT's positions for (batch, tokens, width): the frame's index, rescaled to (0, 2π]."""
    frames = tokens.shape[1] // tokens_per_step
    times = torch.arange(1, frames + 1, device=tokens.device) * (2 * math.pi / frames)
    return sinusoids(times.repeat_interleave(tokens_per_step), tokens.shape[2])


class TemporalLayer(nn.Module):
    def __init__(self, system: System) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(system.width), nn.LayerNorm(system.width)
        self.attention = Attention(system.width, system.heads, system.dropout)
        self.mlp = feed_forward(system.width, system.feed_forward, nn.ReLU(), system.dropout)
        self.dropout = nn.Dropout(system.dropout)

    def forward(self, x: Tensor, positions: Tensor) -> Tensor:
        normed = self.norm1(x)
        placed = normed + positions
        x = x + self.dropout(self.attention(placed, placed, normed))
        return x + self.dropout(self.mlp(self.norm2(x)))


class TemporalTransformer(LayeredContext):
    name = "transformer"
    reads_grid, takes_normalised = True, False

    def __init__(self, system: System, input_width: int, tokens_per_step: int) -> None:
        super().__init__(system, input_width, tokens_per_step)
        depth = self.options.context_layers
        self.layers = nn.ModuleList(TemporalLayer(system) for _ in range(depth))
        self.norm = nn.LayerNorm(system.width)
        xavier(self)

    def positions(self, x: Tensor) -> Tensor:
        """(tokens, width), which every layer adds to its queries and keys."""
        return time_encoding(x, self.tokens_per_step)

    def forward(self, x: Tensor) -> Tensor:
        positions = self.positions(x)
        for layer in self.layers:
            x = layer(x, positions)
        return self.norm(x)


class TagTokenTransformer(TemporalTransformer):
    """That of Miyazaki et al. (2020): a learned tag token goes before the frames."""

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
