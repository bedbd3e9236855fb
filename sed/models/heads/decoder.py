"""The base of the event decoders, which differ in where their queries come from, and SEDT's."""

import torch
from torch import Tensor, nn

from sed.config import POSITIVE, Decoding, Settings, System, setting
from sed.errors import UserError
from sed.models.diffsed.aids import SpanGuidedTransformer
from sed.models.heads.transformer import DecoderOutput, EventTargets, Queries, QueryTransformer
from sed.models.part import NetworkPart


class Decoder(NetworkPart):
    """`memory` is the encoded audio, (batch, tokens, width)."""

    kind = "decoder"
    class_layers: tuple[str, ...] = ("transformer.classify", "transformer.tag")
    noisy = False
    """Whether its queries come with a diffusion step."""

    class Options(Settings):
        decoder_layers: int = setting(3, "depth of the decoder", within=POSITIVE)
        num_queries: int = setting(30, "event queries in training", within=(1, 1000))
        span_guided: bool = setting(False, "aid: each query reads and refines a span of the audio")

    def __init__(self, system: System, classes: int, tokens_per_step: int) -> None:
        super().__init__(system)
        self.classes, self.count = classes, self.options.num_queries
        self.add_queries()
        kind = SpanGuidedTransformer if self.options.span_guided else QueryTransformer
        depth = self.options.decoder_layers
        self.transformer = kind(system, classes, tokens_per_step, depth, self.noisy)

    def add_queries(self) -> None:
        """Make the parameters that the queries come from."""

    def forward(self, memory: Tensor, targets: EventTargets, seeds: list[int]) -> DecoderOutput:
        """For training. Whatever is random about a clip follows from its seed."""
        raise NotImplementedError

    def sample(self, memory: Tensor, decoding: Decoding) -> list[DecoderOutput]:
        """For decoding: one output for each draw."""
        raise NotImplementedError


class Sedt(Decoder):
    """SEDT (Ye et al. 2021): the same learned queries every time."""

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
