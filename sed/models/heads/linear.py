"""The frame heads. The linear one is the base of any other."""

import math
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional as F

from sed.config import System
from sed.models.part import NetworkPart


class FrameOutput(NamedTuple):
    logits: Tensor
    """(batch, frames, classes)"""
    scores: Tensor
    """Their probabilities."""
    pooled: Tensor
    """(batch, classes), the clip's probabilities."""
    weights: Tensor | None = None
    """(batch, frames, classes), each frame's weight in those, if it is not its score."""
    activity: Tensor | None = None
    """(batch, frames, 1), the logits of any class sounding, if the head has them."""


def weighted_mean(scores: Tensor, weights: Tensor) -> Tensor:
    """(batch, frames, classes) to (batch, classes)."""
    return (scores * weights).sum(1) / weights.sum(1).clamp_min(1e-12)


class FrameHead(NetworkPart):
    """Pools by linear softmax, Σp²/Σp."""

    kind = "frame_head"
    name = "linear"
    class_layers: tuple[str, ...] = ("classify",)
    tags_clips = False
    """Whether the pooled scores serve as the clip's tags. If not, another head gives those."""

    def __init__(self, system: System, classes: int) -> None:
        super().__init__(system)
        self.classify = nn.Linear(system.width, classes)

    def logits(self, frames: Tensor) -> Tensor:
        return self.classify(frames).float()

    def pooling_weights(self, frames: Tensor, scores: Tensor) -> Tensor:
        """(batch, frames, classes), from (batch, frames, width) and the frames' scores."""
        return scores

    def forward(self, frames: Tensor, valid_mask: Tensor, temperature: float) -> FrameOutput:
        logits = self.logits(frames) / temperature
        scores = logits.sigmoid()
        weights = self.pooling_weights(frames, scores)
        if not self.training:  # In training, padding is silence in which to find nothing.
            scores, weights = scores * valid_mask[..., None], weights * valid_mask[..., None]
        return FrameOutput(logits, scores, weighted_mean(scores, weights).clamp(1e-7, 1), weights)


class PooledHead(FrameHead):
    """It has no tagger beside it: a clip's tags are its pooled frame scores."""

    name = "pooled"
    tags_clips = True


class GatedHead(FrameHead):
    """A score is the chance that anything sounds, times the chance that it is this class.

    All classes share the first, so a rare one has edges as sharp as those of a common one.
    """

    name = "gated"

    def __init__(self, system: System, classes: int) -> None:
        super().__init__(system, classes)
        self.gate = nn.Linear(system.width, 1)
        nn.init.constant_(self.classify.bias, -math.log(classes))

    def logits(self, frames: Tensor) -> Tensor:
        """Those of σ(a)·σ(b), in a form that cannot overflow."""
        a, b = self.gate(frames).float(), super().logits(frames)
        return a - F.softplus(F.softplus(a) - b)

    def forward(self, frames: Tensor, valid_mask: Tensor, temperature: float) -> FrameOutput:
        found = super().forward(frames, valid_mask, temperature)
        return found._replace(activity=self.gate(frames).float()) if self.training else found


class AttentionPooling(FrameHead):
    """The CRNN's, which pools by learned attention."""

    name = "attention"
    class_layers, tags_clips = ("classify", "attention"), True

    def __init__(self, system: System, classes: int) -> None:
        super().__init__(system, classes)
        self.attention = nn.Linear(system.width, classes)

    def pooling_weights(self, frames: Tensor, scores: Tensor) -> Tensor:
        return self.attention(frames).float().softmax(-1).clamp_min(1e-7)
