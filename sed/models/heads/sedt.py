"""SEDT (Ye et al. 2021): the same learned queries every time."""

import torch
from torch import Tensor, nn

from sed.config import Decoding
from sed.errors import UserError
from sed.models.heads.decoder import Decoder
from sed.models.heads.transformer import DecoderOutput, Queries


class Sedt(Decoder):
    name = "sedt"

    def add_queries(self) -> None:
        self.table = nn.Parameter(torch.randn(self.count, self.system.width))

    def forward(self, memory: Tensor, *_: object) -> DecoderOutput:
        vectors = self.table.expand(memory.shape[0], -1, -1)
        return self.transformer(Queries(vectors, vectors[..., :2]), memory)

    def sample(self, memory: Tensor, decoding: Decoding) -> list[DecoderOutput]:
        if decoding.decode_queries not in (0, self.count) or decoding.sampling_steps > 1:
            raise UserError(f"SEDT decodes in one step, with its {self.count} queries")
        return [self(memory)]
