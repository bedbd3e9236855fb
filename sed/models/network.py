"""Every system is this network: an encoder, a context network, and heads or a decoder."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sed.config import System
from sed.config.parts import part_class
from sed.models.contexts.base import Context
from sed.models.encoders.base import Encoded, Encoder, Features
from sed.models.heads.decoder import Decoder
from sed.models.heads.linear import FrameHead, FrameOutput
from sed.models.level import levelled
from sed.models.sliding import fuse_sliding_windows
from sed.models.time import stretch, to_length


class ModelOutput(NamedTuple):
    memory: Tensor
    """(batch, tokens, width): the context network's output, which a decoder attends to."""
    frames: FrameOutput | None
    tag_logits: Tensor | None
    """(batch, classes), unless the decoder or the frame head does the tagging."""


class Network(nn.Module):
    def __init__(self, system: System, classes: Sequence[str]) -> None:
        super().__init__()
        self.system, self.classes, count = system, tuple(classes), len(classes)
        self.encoder: Encoder = part_class(system.encoder, "encoder")(system)
        self.encoder_is_cached = False
        context = part_class(system.context, "context")
        width = self.encoder.width if context.takes_any_width else system.width
        self.tokens_per_step = self.encoder.bands if context.reads_grid else 1
        self.projection = nn.Sequential()
        if width != self.encoder.width:
            self.projection.append(nn.Linear(self.encoder.width, width))
        if context.takes_normalised:
            self.projection.append(nn.LayerNorm(width))
        self.context: Context = context(system, width, self.tokens_per_step)
        self.frame_head: FrameHead | None = None
        self.tagger: nn.Linear | None = None
        self.decoder: Decoder | None = None
        if system.frame_head != "none":
            self.frame_head = part_class(system.frame_head, "frame_head")(system, count)
        if system.decoder != "none":
            self.decoder = part_class(system.decoder, "decoder")(
                system, count, self.tokens_per_step
            )
        elif not (context.tags_clips or (self.frame_head and self.frame_head.tags_clips)):
            self.tagger = nn.Linear(self.encoder.width, count)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def cached(self) -> bool:
        """Whether `features` are worth keeping on disk."""
        return self.encoder_is_cached or self.encoder.cached

    def cache_encoder(self) -> None:
        """For a phase that freezes the encoder: its output becomes the `features`, if it can."""
        self.encoder.eval()
        self.encoder_is_cached = self.encoder.cached_when_frozen and not self.system.local_seconds

    def features(self, waveforms: Tensor) -> Features:
        """All that can be computed from (batch, samples) before anything is trained."""
        waveforms = levelled(waveforms, self.system)
        if not self.encoder_is_cached:
            features = self.encoder.analyse(waveforms)
        else:
            tokens, summary = self.encoder.encode_audio(waveforms)
            features = {"tokens": tokens.flatten(2).mT}
            features |= {"summary": summary()[..., None]} if summary else {}
        # Rounded as in the cache, so that it makes no difference whether that is used.
        return {k: v.half().float() for k, v in features.items()} if self.cached else features

    def encode(self, features: Features, valid_mask: Tensor) -> Encoded:
        if not self.encoder_is_cached:
            return self.encoder.encode(features, valid_mask)
        tokens = features["tokens"].mT.unflatten(2, (self.encoder.bands, -1))
        return Encoded(
            tokens, (lambda: features["summary"][..., 0]) if "summary" in features else None
        )

    def context_input(self, tokens: Tensor) -> Tensor:
        """(batch, time, bands, encoder's width) to (batch, tokens, width)."""
        if self.context.reads_grid:
            return self.projection(tokens).flatten(1, 2)
        steps, system = self.projection(tokens).mean(2), self.system
        if self.encoder.step_seconds:  # Unpadded patches end early: 99 where there is time for 100.
            room = int(system.hops * system.hop_seconds / self.encoder.step_seconds + 1e-6)
            steps = to_length(steps.mT, room).mT if room > steps.shape[1] else steps
        return stretch(steps, system.frames)

    def forward(
        self,
        features: Features,
        valid_mask: Tensor,
        local_hop_seconds: float = 0.0,
        temperature: float = 1.0,
    ) -> ModelOutput:
        """`valid_mask` is (batch, frames), and false where a frame is padding."""
        tokens, summary = self.encode(features, valid_mask)
        tag_logits = None
        if self.tagger is not None:
            tag_logits = self.tagger(summary() if summary else tokens.mean((1, 2))).float()
        x = self.context_input(tokens)
        if local_hop_seconds and self.system.local_seconds and not self.context.reads_grid:
            x = fuse_sliding_windows(
                x, self._steps, features, valid_mask, self.system, local_hop_seconds
            )
        (memory, tag_token), frames = self.context.encode(x), None
        if self.frame_head is not None:
            steps = memory.unflatten(1, (-1, self.tokens_per_step)).mean(2)
            frames = self.frame_head(stretch(steps, self.system.frames), valid_mask, temperature)
            if tag_token is not None:
                tag_logits = self.frame_head.classify(tag_token).float()
        return ModelOutput(memory, frames, tag_logits)

    def _steps(self, features: Features, valid_mask: Tensor) -> tuple[Tensor, float | None]:
        tokens = self.encoder.encode(features, valid_mask).tokens
        return self.projection(tokens).mean(2), self.encoder.step_seconds
