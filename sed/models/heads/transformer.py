"""The transformer over the queries of SEDT and DiffSED (DiffSED's Eq. 5), with its heads."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sed.config import System
from sed.models.attention import Attention, feed_forward, sinusoids, xavier
from sed.models.contexts.transformer import time_encoding


class EventTargets(NamedTuple):
    """A batch's events, padded to the most in a clip."""

    edges: Tensor
    """(batch, events, 2)"""
    labels: Tensor
    """(batch, events)"""
    counts: list[int]


def to_edges(spans: Tensor) -> Tensor:
    """(..., 2): centre and length to onset and offset."""
    centre, length = spans.unbind(-1)
    return torch.stack([centre - length / 2, centre + length / 2], dim=-1)


def to_spans(edges: Tensor) -> Tensor:
    onset, offset = edges.unbind(-1)
    return torch.stack([(onset + offset) / 2, offset - onset], dim=-1)


class Queries(NamedTuple):
    vectors: Tensor
    """(batch, queries, width)"""
    anchors: Tensor
    """(batch, queries, 2), roughly normal: where a span-guided query starts to look."""
    steps: Tensor | None = None
    """(batch,), the diffusion step of noisy queries."""
    hidden: bool = False
    """Whether the tagging query must not read them."""
    positions: Tensor | None = None
    """(batch, queries, width), added in every attention. Without them, `vectors` are."""


class DecoderOutput(NamedTuple):
    logits: Tensor
    """(layers, batch, queries, classes + 1); the last class is "no event"."""
    spans: Tensor
    """(layers, batch, queries, 2): centre and length, as fractions of the window."""
    tag_logits: Tensor
    """(batch, classes)"""
    embedding: Tensor
    """(batch, queries, width), the last layer's."""


class DecoderLayer(nn.Module):
    def __init__(self, system: System) -> None:
        super().__init__()
        self.norm1, self.norm2, self.norm3 = (nn.LayerNorm(system.width) for _ in range(3))
        self.among_queries = Attention(system.width, system.heads, system.dropout)
        self.to_audio = Attention(system.width, system.heads, system.dropout)
        self.mlp = feed_forward(system.width, system.feed_forward, nn.ReLU(), system.dropout)
        self.dropout = nn.Dropout(system.dropout)

    def forward(
        self,
        x: Tensor,
        positions: Tensor,
        keys: Tensor,
        memory: Tensor,
        modulation: Tensor | None,
        query_bias: Tensor | None,
        audio_bias: Tensor | None = None,
    ) -> Tensor:
        normed = self.norm1(x)
        placed = normed + positions
        x = x + self.dropout(self.among_queries(placed, placed, normed, query_bias))
        x = x + self.dropout(self.to_audio(self.norm2(x) + positions, keys, memory, audio_bias))
        x = x + self.dropout(self.mlp(self.norm3(x)))
        if modulation is None:
            return x
        gain, shift = modulation
        return torch.cat([x[:, :1], x[:, 1:] * (1 + gain) + shift], dim=1)


class TimeConditioning(nn.Module):
    """DiffusionDet's: a gain and a shift per layer, from the diffusion step."""

    def __init__(self, width: int, layers: int) -> None:
        super().__init__()
        self.width = width
        self.network = nn.Sequential(
            nn.Linear(width, 4 * width),
            nn.GELU(),
            nn.Linear(4 * width, 4 * width),
            nn.SiLU(),
            nn.Linear(4 * width, layers * 2 * width),
        )

    def forward(self, steps: Tensor) -> Tensor:
        """(batch,) to (layers, 2, batch, 1, width)."""
        flat = self.network(sinusoids(steps, self.width))
        return flat.unflatten(1, (-1, 2, 1, self.width)).permute(1, 2, 0, 3, 4)


class QueryTransformer(nn.Module):
    """The first query tags the clip and is never noised. Each of the others proposes an event."""

    def __init__(
        self, system: System, classes: int, tokens_per_step: int, depth: int, noisy: bool
    ) -> None:
        super().__init__()
        self.tokens_per_step = tokens_per_step
        self.layers = nn.ModuleList(DecoderLayer(system) for _ in range(depth))
        xavier(self.layers)
        self.tag_query = nn.Parameter(torch.randn(1, 1, system.width))
        self.add_conditioning(system, noisy)
        self.add_heads(system.width, classes)

    def add_conditioning(self, system: System, noisy: bool) -> None:
        self.time = TimeConditioning(system.width, len(self.layers)) if noisy else None

    def add_heads(self, width: int, classes: int) -> None:
        self.norm = nn.LayerNorm(width)
        self.classify = nn.Linear(width, classes + 1)
        self.tag = nn.Linear(width, classes)
        last = nn.Linear(width, 2)
        self.locate = nn.Sequential(
            nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), last
        )

    def forward(self, queries: Queries, memory: Tensor) -> DecoderOutput:
        """`memory` is the encoded audio, (batch, tokens, width)."""
        own = queries.vectors if queries.positions is None else queries.positions
        positions = self.with_tag_query(own)
        x = torch.zeros_like(positions) if self.time is None else after_tag_query(queries.vectors)
        keys = memory + time_encoding(memory, self.tokens_per_step)
        (modulations, query_bias), logits, spans = self.conditions(queries), [], []
        for layer, modulation in zip(self.layers, modulations, strict=True):
            x = layer(x, positions, keys, memory, modulation, query_bias)
            normed = self.norm(x)
            events = normed[:, 1:]
            spans.append(self.locate(events).float().sigmoid())
            logits.append(self.classify(events).float())
        tag_logits = self.tag(normed[:, 0]).float()
        return DecoderOutput(torch.stack(logits), torch.stack(spans), tag_logits, events)

    def with_tag_query(self, positions: Tensor) -> Tensor:
        return torch.cat([self.tag_query.expand(positions.shape[0], -1, -1), positions], dim=1)

    def conditions(self, queries: Queries) -> tuple[Sequence[Tensor | None], Tensor | None]:
        """Each layer's gain and shift, and the bias of the attention among the queries."""
        modulations = [None] * len(self.layers) if self.time is None else self.time(queries.steps)
        if not queries.hidden:
            return modulations, None
        count = queries.vectors.shape[1] + 1
        bias = queries.vectors.new_zeros(count, count)
        bias[0, 1:] = -math.inf
        return modulations, bias


def after_tag_query(rows: Tensor) -> Tensor:
    """Put a row of zeros before (..., event queries, columns)."""
    return nn.functional.pad(rows, (0, 0, 1, 0))
