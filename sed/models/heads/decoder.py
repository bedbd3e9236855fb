"""The base of the event decoders. They differ in where their queries come from."""

from torch import Tensor

from sed.config import POSITIVE, Decoding, Settings, System, setting
from sed.models.heads.spans import EventTargets
from sed.models.heads.transformer import DecoderOutput, QueryTransformer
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
        depth, guided = self.options.decoder_layers, self.options.span_guided
        self.transformer = QueryTransformer(
            system, classes, tokens_per_step, depth, guided, self.noisy
        )

    def add_queries(self) -> None:
        """Make the parameters that the queries come from."""

    def forward(self, memory: Tensor, targets: EventTargets, seeds: list[int]) -> DecoderOutput:
        """For training. Whatever is random about a clip follows from its seed."""
        raise NotImplementedError

    def sample(self, memory: Tensor, decoding: Decoding) -> list[DecoderOutput]:
        """For decoding: one output for each draw."""
        raise NotImplementedError
