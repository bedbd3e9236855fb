"""The CRNN's bidirectional GRU, each direction half of the width."""

import torch
from torch import Tensor, nn

from sed.config import System
from sed.models.contexts.base import LayeredContext


class BidirectionalGru(LayeredContext):
    name = "gru"
    takes_any_width, takes_normalised = True, False

    def __init__(self, system: System, input_width: int, tokens_per_step: int) -> None:
        super().__init__(system, input_width, tokens_per_step)
        depth = self.options.context_layers
        self.gru = nn.GRU(
            input_width, system.width // 2, depth, batch_first=True, bidirectional=True
        )
        self.dropout = nn.Dropout(system.dropout)

    def forward(self, x: Tensor) -> Tensor:
        # Under autocast cuDNN takes float16, not bfloat16, and nothing here scales the loss.
        with torch.autocast(x.device.type, enabled=False):
            return self.dropout(self.gru(x.float())[0])
