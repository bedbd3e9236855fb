"""Our aid to SEDT and DiffSED, which is in neither paper: queries that are tied to spans."""

import torch
from torch import Tensor, nn

from sed.config import System
from sed.models.attention import sinusoids
from sed.models.heads.transformer import (
    DecoderOutput,
    Queries,
    QueryTransformer,
    after_tag_query,
    to_edges,
)


class SpanGuide(nn.Module):
    """A query of pure noise does not say where to look, so it learns slowly.

    Here two of its values name a span. Each layer reads the audio at points in and around that
    span, attends near it and its edges, and moves the edges.
    """

    along: Tensor
    beside: Tensor

    def __init__(self, system: System, layers: int) -> None:
        super().__init__()
        self.heads, self.width = system.heads, system.width
        # Points at shares of the span, and a frame to either side of each edge.
        along = [-0.25, 0, 0, 0.2, 0.5, 0.8, 1, 1, 1.25]
        beside = [0.0, -1, 1, 0, 0, 0, -1, 1, 0]
        self.register_buffer("along", torch.tensor(along), persistent=False)
        self.register_buffer("beside", torch.tensor(beside), persistent=False)
        self.readers = nn.ModuleList(
            nn.Linear(len(along) * self.width, self.width) for _ in range(layers)
        )
        self.place = nn.Linear(2 * self.width, self.width)
        self.latent_gain = nn.Parameter(torch.zeros(self.width))

    @staticmethod
    def first_spans(anchors: Tensor) -> Tensor:
        """Normal values become centres spread evenly, and lengths around a sixth of the window."""
        centre, length = anchors.float().unbind(-1)
        return torch.stack([torch.special.ndtr(centre), torch.sigmoid(length - 1.7)], dim=-1)

    @staticmethod
    def move(spans: Tensor, change: Tensor) -> Tensor:
        centre, length = spans.unbind(-1)
        stretched = (length * change[..., 1].clamp(-4, 4).exp()).clamp(1e-3, 1.5)
        return torch.stack([centre + length * change[..., 0], stretched], dim=-1)

    def position(self, spans: Tensor, latents: Tensor) -> Tensor:
        encoded = sinusoids(20 * to_edges(spans), self.width).flatten(-2)
        return self.place(encoded) + self.latent_gain * latents

    def read(self, layer: int, spans: Tensor, frames: Tensor) -> Tensor:
        """Interpolate (batch, frames, width) at each span's points: (batch, queries, width)."""
        count = frames.shape[1]
        points = (to_edges(spans)[..., :1] + spans[..., 1:] * self.along) * count + self.beside
        centres = torch.arange(count, device=frames.device) + 0.5
        weights = (1 - (points.flatten(1)[..., None] - centres).abs()).clamp_min(0)
        return self.readers[layer]((weights @ frames).reshape(*spans.shape[:2], -1))

    def bias(self, spans: Tensor, count: int) -> Tensor:
        """(batch, heads, queries, frames): heads take turns at the span, its onset, its offset."""
        onset, offset = to_edges(spans).unbind(-1)
        centre, length = spans.unbind(-1)
        role = torch.arange(self.heads, device=spans.device) % 4
        focus = torch.stack([centre, onset, offset, centre], dim=1)[:, role]
        spread = torch.stack([length / 3, length / 4, length / 4, length], dim=1)[:, role]
        times = (torch.arange(count, device=spans.device) + 0.5) / count
        distance = (times - focus[..., None]) / (spread[..., None] + 1 / count)
        return -0.5 * distance.square().clamp_max(60)


class SpanGuidedTransformer(QueryTransformer):
    """A query's span decides its content, its position and where it attends."""

    def add_conditioning(self, system: System, noisy: bool) -> None:
        super().add_conditioning(system, noisy)
        self.guide = SpanGuide(system, len(self.layers))

    def add_heads(self, width: int, classes: int) -> None:
        super().add_heads(width, classes)
        for weight in self.locate[-1].parameters():  # Each layer starts by leaving its span.
            nn.init.zeros_(weight)

    def forward(self, queries: Queries, memory: Tensor) -> DecoderOutput:
        guide, (modulations, query_bias) = self.guide, self.conditions(queries)
        frames = memory.unflatten(1, (-1, self.tokens_per_step)).mean(2)
        x = torch.zeros_like(self.with_tag_query(queries.vectors))
        span, logits, spans = guide.first_spans(queries.anchors), [], []
        for n, (layer, modulation) in enumerate(zip(self.layers, modulations, strict=True)):
            x = x + after_tag_query(guide.read(n, span, frames))
            positions = self.with_tag_query(guide.position(span, queries.vectors))
            audio_bias = after_tag_query(guide.bias(span, frames.shape[1]))
            audio_bias = audio_bias.repeat_interleave(self.tokens_per_step, dim=-1)
            x = layer(x, positions, memory, memory, modulation, query_bias, audio_bias)
            normed = self.norm(x)
            events = normed[:, 1:]
            spans.append(guide.move(span, self.locate(events).float()))
            logits.append(self.classify(events).float())
            span = spans[-1].detach()
        tag_logits = self.tag(normed[:, 0]).float()
        return DecoderOutput(torch.stack(logits), torch.stack(spans), tag_logits, events)
