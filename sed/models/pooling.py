"""Pooling tokens by attention from one learned query, as PMAM does."""

import math

import torch
from torch import Tensor, nn

from sed.models.attention import Attention


class QueryPooling(nn.Module):
    """It starts as the mean of the normalised tokens, so a pretrained encoder's are not lost."""

    def __init__(self, width: int, most_heads: int) -> None:
        super().__init__()
        self.query = nn.Parameter(torch.zeros(1, 1, width))
        self.norm = nn.LayerNorm(width)
        self.attention = attention = Attention(width, math.gcd(width, most_heads))
        for layer in attention.query, attention.value, attention.out:
            nn.init.eye_(layer.weight)
            nn.init.zeros_(layer.bias)

    def forward(self, tokens: Tensor) -> Tensor:
        """(..., tokens, width) to (..., 1, width)."""
        x = self.norm(tokens).flatten(0, -3)
        pooled = self.attention(self.query.expand(len(x), -1, -1), x, x)
        return pooled.unflatten(0, tokens.shape[:-2])
