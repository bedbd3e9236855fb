"""Multi-head attention, and the layers that are built from it."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

BIAS_ALIGNMENT = 16


def split_heads(x: Tensor, heads: int) -> Tensor:
    """(batch, time, width) to (batch, heads, time, width / heads)."""
    return x.unflatten(-1, (heads, -1)).transpose(1, 2)


def attend(
    query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None, dropout: float = 0.0
) -> Tensor:
    """Attention over split heads, with `bias` added to its logits: (batch, queries, width)."""
    if bias is not None:
        bias = bias.to(query.dtype)
        if bias.is_cuda:  # cuDNN's kernel faults on a view that starts at an odd element.
            keys = bias.shape[-1]
            bias = F.pad(bias, (0, -keys % BIAS_ALIGNMENT)).contiguous()[..., :keys]
    if bias is not None and bias.requires_grad and not bias.is_cuda:
        # The fused kernel has no gradient for a bias, and torch's fallback is twice as slow.
        logits = (query / math.sqrt(query.shape[-1]) @ key.mT).add_(bias)
        mixed = F.dropout(logits.softmax(-1), dropout) @ value
    else:
        mixed = F.scaled_dot_product_attention(query, key, value, bias, dropout)
    return mixed.transpose(1, 2).flatten(2)


def sinusoids(positions: Tensor, width: int) -> Tensor:
    """Interleaved sines and cosines, base 10,000: (...) to (..., width)."""
    rates = 10_000 ** (-torch.arange(0, width, 2, device=positions.device) / width)
    angles = positions[..., None].float() * rates
    return torch.stack([angles.sin(), angles.cos()], dim=-1).flatten(-2)


def feed_forward(width: int, inner: int, activation: nn.Module, dropout: float) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(width, inner), activation, nn.Dropout(dropout), nn.Linear(inner, width)
    )


def xavier(module: nn.Module) -> None:
    for weight in module.parameters():
        if weight.dim() > 1:
            nn.init.xavier_uniform_(weight)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int, dropout: float = 0.0) -> None:
        super().__init__()
        self.heads, self.dropout = heads, dropout
        self.query, self.key, self.value, self.out = (nn.Linear(width, width) for _ in range(4))

    def forward(
        self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor | None = None
    ) -> Tensor:
        q, k, v = (
            split_heads(x, self.heads)
            for x in (self.query(query), self.key(key), self.value(value))
        )
        return self.out(attend(q, k, v, bias, self.dropout * self.training))


class EncoderBlock(nn.Module):
    """The pre-norm block of PaSST and Whisper, under the names of PaSST's checkpoint."""

    compilable = True  # The blocks share their code, so compiling takes seconds, not minutes.

    def __init__(self, width: int, heads: int, eps: float) -> None:
        super().__init__()
        self.heads = heads
        self.norm1, self.norm2 = nn.LayerNorm(width, eps), nn.LayerNorm(width, eps)
        self.attn = nn.ModuleDict(
            {"qkv": nn.Linear(width, 3 * width), "proj": nn.Linear(width, width)}
        )
        self.mlp = nn.ModuleDict(
            {"fc1": nn.Linear(width, 4 * width), "fc2": nn.Linear(4 * width, width)}
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = split_heads(self.attn["qkv"](self.norm1(x)), 3 * self.heads).chunk(3, dim=1)
        x = x + self.attn["proj"](attend(q, k, v))
        return x + self.mlp["fc2"](F.gelu(self.mlp["fc1"](self.norm2(x))))


class QueryPooling(nn.Module):
    """Pools tokens by attention from one learned query, as PMAM does.

    It starts as their mean, so that a pretrained encoder's are not lost.
    """

    def __init__(self, width: int, most_heads: int, normalise: bool = True) -> None:
        super().__init__()
        self.query = nn.Parameter(torch.zeros(1, 1, width))
        self.norm = nn.LayerNorm(width) if normalise else nn.Identity()
        self.attention = attention = Attention(width, math.gcd(width, most_heads))
        for layer in attention.query, attention.value, attention.out:
            nn.init.eye_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, tokens: Tensor) -> Tensor:
        """(..., tokens, width) to (..., 1, width)."""
        x = self.norm(tokens).flatten(0, -3)
        pooled = self.attention(self.query.expand(len(x), -1, -1), x, x)
        return pooled.unflatten(0, tokens.shape[:-2])
