"""The frame head."""

from typing import NamedTuple

from torch import Tensor, nn


class FrameOutput(NamedTuple):
    logits: Tensor
    """(batch, frames, classes)"""
    scores: Tensor
    """Their probabilities."""
    pooled: Tensor
    """(batch, classes), the clip's probabilities."""


class FrameHead(nn.Module):
    """Pools by linear softmax, Σp²/Σp, or by the CRNN's learned attention."""

    def __init__(self, width: int, classes: int, pooling: str) -> None:
        super().__init__()
        self.classify = nn.Linear(width, classes)
        self.attention = nn.Linear(width, classes) if pooling == "attention" else None

    def forward(self, frames: Tensor, heard: Tensor | None, temperature: float) -> FrameOutput:
        """`heard`, (batch, frames), is false where a frame is padding."""
        logits = self.classify(frames).float() / temperature
        scores = weights = logits.sigmoid()
        if self.attention is not None:
            weights = self.attention(frames).float().softmax(-1).clamp_min(1e-7)
        if heard is not None:
            scores, weights = scores * heard[..., None], weights * heard[..., None]
        pooled = (scores * weights).sum(1) / weights.sum(1).clamp_min(1e-12)
        return FrameOutput(logits, scores, pooled.clamp(1e-7, 1))
