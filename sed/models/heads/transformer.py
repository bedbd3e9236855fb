"""The transformer over the queries of SEDT and DiffSED (DiffSED's Eq. 5), with its heads."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sed.config import System
from sed.models.attention import Attention, feed_forward, sinusoids, xavier
from sed.models.contexts.transformer import time_encoding
from sed.models.heads.spans import SpanGuide


class Queries(NamedTuple):
    vectors: Tensor
    """(batch, queries, width)"""
    anchors: Tensor
    """(batch, queries, 2), roughly normal: where a span-guided query starts to look."""
    steps: Tensor | None = None
    """(batch,), the diffusion step of noisy queries."""
    hidden: bool = False
    """Whether the tagging query must not read them."""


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
        query_bias: Tensor | None,
        audio_bias: Tensor | None,
    ) -> Tensor:
        normed = self.norm1(x)
        placed = normed + positions
        x = x + self.dropout(self.among_queries(placed, placed, normed, query_bias))
        x = x + self.dropout(self.to_audio(self.norm2(x) + positions, keys, memory, audio_bias))
        return x + self.dropout(self.mlp(self.norm3(x)))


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
        self,
        system: System,
        classes: int,
        tokens_per_step: int,
        depth: int,
        span_guided: bool,
        noisy: bool,
    ) -> None:
        super().__init__()
        width, self.tokens_per_step = system.width, tokens_per_step
        self.layers = nn.ModuleList(DecoderLayer(system) for _ in range(depth))
        xavier(self.layers)
        self.tag_query = nn.Parameter(torch.randn(1, 1, width))
        self.time = TimeConditioning(width, depth) if noisy else None
        self.guide = SpanGuide(system, depth) if span_guided else None
        self.norm = nn.LayerNorm(width)
        self.classify = nn.Linear(width, classes + 1)
        self.tag = nn.Linear(width, classes)
        last = nn.Linear(width, 2)
        self.locate = nn.Sequential(
            nn.Linear(width, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU(), last
        )
        if span_guided:  # Each layer starts by leaving the span as it is.
            nn.init.zeros_(last.weight)
            nn.init.zeros_(last.bias)

    def forward(self, queries: Queries, memory: Tensor) -> DecoderOutput:
        """`memory` is the encoded audio, (batch, tokens, width)."""
        tag_query = self.tag_query.expand(len(memory), -1, -1)
        positions = torch.cat([tag_query, queries.vectors], dim=1)
        x = torch.zeros_like(positions)
        modulation = None if self.time is None else self.time(queries.steps)
        if self.guide is None:
            keys = memory + time_encoding(memory, self.tokens_per_step)
            if modulation is not None:
                x = torch.cat([x[:, :1], queries.vectors], dim=1)
        else:
            keys, span = memory, self.guide.first_spans(queries.anchors)
            frames = memory.unflatten(1, (-1, self.tokens_per_step)).mean(2)
        query_bias, audio_bias = _hiding_events(x) if queries.hidden else None, None
        logits, spans = [], []
        for n, layer in enumerate(self.layers):
            if self.guide is not None:
                x = x + _after_tag_query(self.guide.read(n, span, frames))
                positions = torch.cat([tag_query, self.guide.position(span, queries.vectors)], 1)
                audio_bias = _after_tag_query(self.guide.bias(span, frames.shape[1]))
                audio_bias = audio_bias.repeat_interleave(self.tokens_per_step, dim=-1)
            x = layer(x, positions, keys, memory, query_bias, audio_bias)
            if modulation is not None:
                gain, shift = modulation[n]
                x = torch.cat([x[:, :1], x[:, 1:] * (1 + gain) + shift], dim=1)
            normed = self.norm(x)
            events = normed[:, 1:]
            located = self.locate(events).float()
            logits.append(self.classify(events).float())
            spans.append(
                located.sigmoid() if self.guide is None else self.guide.move(span, located)
            )
            span = spans[-1].detach()
        tag_logits = self.tag(normed[:, 0]).float()
        return DecoderOutput(torch.stack(logits), torch.stack(spans), tag_logits, events)


def _hiding_events(x: Tensor) -> Tensor:
    bias = x.new_zeros(x.shape[1], x.shape[1])
    bias[0, 1:] = -math.inf
    return bias


def _after_tag_query(rows: Tensor) -> Tensor:
    """Put a row of zeros before (..., event queries, columns)."""
    return nn.functional.pad(rows, (0, 0, 1, 0))
