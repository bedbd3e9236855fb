"""The CRNN's frame head, which pools by learned attention."""

from torch import Tensor, nn

from sed.config import System
from sed.models.heads.linear import FrameHead


class AttentionPooling(FrameHead):
    name = "attention"
    class_layers, tags_clips = ("classify", "attention"), True

    def __init__(self, system: System, classes: int) -> None:
        super().__init__(system, classes)
        self.attention = nn.Linear(system.width, classes)

    def pooling_weights(self, frames: Tensor, scores: Tensor) -> Tensor:
        return self.attention(frames).float().softmax(-1).clamp_min(1e-7)
