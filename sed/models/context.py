"""Context networks: (batch, frames, width) to the same shape."""

import math

import torch
from torch import Tensor, nn

from sed.config import System
from sed.models import fast_path
from sed.models.attention import Attention, attend, feed_forward, sinusoids, split_heads, xavier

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
        block = CPU_QUERY_BLOCK if fast_path.enabled and not x.is_cuda else frames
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


class RelativeTransformer(nn.Module):
    """The context network of MAT-SED and JiTTER."""

    def __init__(self, system: System) -> None:
        super().__init__()
        self.layers = nn.Sequential(*(RelativeLayer(system) for _ in range(system.context_layers)))

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x * math.sqrt(x.shape[-1]))


def time_encoding(tokens: Tensor, tokens_per_frame: int) -> Tensor:
    """SEDT's positions for (batch, tokens, width): the frame's index, rescaled to (0, 2π]."""
    frames = tokens.shape[1] // tokens_per_frame
    times = torch.arange(1, frames + 1, device=tokens.device) * (2 * math.pi / frames)
    return sinusoids(times.repeat_interleave(tokens_per_frame), tokens.shape[2])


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


class TemporalTransformer(nn.Module):
    """The transformer of SEDT and DiffSED (DiffSED's Eq. 4). A frame may be several tokens."""

    def __init__(self, system: System, tokens_per_frame: int) -> None:
        super().__init__()
        self.tokens_per_frame = tokens_per_frame
        self.layers = nn.ModuleList(TemporalLayer(system) for _ in range(system.context_layers))
        self.norm = nn.LayerNorm(system.width)
        xavier(self)

    def forward(self, x: Tensor) -> Tensor:
        positions = time_encoding(x, self.tokens_per_frame)
        for layer in self.layers:
            x = layer(x, positions)
        return self.norm(x)


class Recurrent(nn.Module):
    """The CRNN's bidirectional GRU, each direction half of the width."""

    def __init__(self, system: System, input_width: int) -> None:
        super().__init__()
        self.gru = nn.GRU(
            input_width,
            system.width // 2,
            system.context_layers,
            batch_first=True,
            bidirectional=True,
        )
        self.dropout = nn.Dropout(system.dropout)

    def forward(self, x: Tensor) -> Tensor:
        return self.dropout(self.gru(x)[0])
