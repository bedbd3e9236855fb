"""The context network of MAT-SED and JiTTER: a transformer with relative positions."""

import math

import torch
from torch import Tensor, nn

from sed.config import System
from sed.models.attention import attend, feed_forward, sinusoids, split_heads
from sed.models.contexts.base import LayeredContext

# A block of queries needs only `frames + block` of the `2 * frames` offsets, and stays in cache.
CPU_QUERY_BLOCK = 128


class RelativeAttention(nn.Module):
    """Transformer-XL's attention, both ways: (q_i + u)·k_j + (q_i + v)·W·R(i - j)."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.position = nn.Linear(width, width, bias=False)
        self.content_bias = nn.Parameter(torch.zeros(heads, 1, width // heads))
        self.position_bias = nn.Parameter(torch.zeros(heads, 1, width // heads))

    def forward(self, x: Tensor) -> Tensor:
        _, frames, width = x.shape
        q, k, v = split_heads(self.qkv(x), 3 * self.heads).chunk(3, dim=1)
        offsets = torch.arange(frames - 1, -frames - 1, -1, device=x.device)
        encodings = split_heads(self.position(sinusoids(offsets, width))[None], self.heads)
        by_content = q + self.content_bias.to(q.dtype)
        by_position = (q + self.position_bias) / math.sqrt(q.shape[-1])
        block = frames if x.is_cuda else CPU_QUERY_BLOCK
        mixed, stop = [], 0
        for content, position in zip(
            by_content.split(block, 2), by_position.split(block, 2), strict=True
        ):
            start, stop = stop, stop + content.shape[2]
            scores = position @ encodings[:, :, frames - stop : 2 * frames - start].mT
            mixed.append(attend(content, k, v, _by_key(scores, frames)))
        return self.out(torch.cat(mixed, dim=1))


def _by_key(scores: Tensor, keys: int) -> Tensor:
    """View (..., queries, offsets) as (..., queries, keys): each row starts one column earlier."""
    queries, offsets = scores.shape[-2:]
    skewed = scores.flatten(-2)[..., queries - 1 : -1].unflatten(-1, (queries, offsets - 1))
    return skewed[..., :keys]


class RelativeLayer(nn.Module):
    def __init__(self, system: System) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(system.width), nn.LayerNorm(system.width)
        self.attention = RelativeAttention(system.width, system.heads)
        self.mlp = feed_forward(system.width, system.feed_forward, nn.GELU(), system.dropout)
        self.dropout = nn.Dropout(system.dropout)

    def forward(self, x: Tensor) -> Tensor:
        x = self.norm1(x)  # As in MAT-SED, the skip carries the normalised input.
        x = x + self.dropout(self.attention(x))
        return x + self.dropout(self.mlp(self.norm2(x)))


class RelativeTransformer(LayeredContext):
    name = "relative"

    def __init__(self, system: System, input_width: int, tokens_per_step: int) -> None:
        super().__init__(system, input_width, tokens_per_step)
        depth = self.options.context_layers
        self.layers = nn.Sequential(*(RelativeLayer(system) for _ in range(depth)))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x * math.sqrt(x.shape[-1]))
