"""Every system is this network: an encoder, a context network, and heads or a decoder."""

from collections.abc import Iterable, Sequence
from itertools import tee
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from sed.config import System
from sed.config.parts import part_class
from sed.models.attention import QueryPooling
from sed.models.contexts.base import Context
from sed.models.encoders.base import Encoded, Encoder, Features
from sed.models.encoders.spectrogram import SpectrogramEncoder
from sed.models.front_ends.base import levelled
from sed.models.heads.decoder import Decoder
from sed.models.heads.linear import FrameHead, FrameOutput
from sed.models.sliding import sliding_windows
from sed.models.time import averaged, stretch, to_length

BAND_HEADS, CLIP_HEADS = 6, 12


class ModelOutput(NamedTuple):
    memory: Tensor
    """(batch, tokens, width): the context network's output, which a decoder attends to."""
    frames: FrameOutput | None
    tag_logits: Tensor | None
    """(batch, classes), unless the decoder or the frame head does the tagging."""


class Branch(nn.Module):
    """A second encoder beside the first, as PMAM and the DCASE systems have a CNN.

    Its projection is added to the encoder's, which is one linear layer over the two joined.
    """

    def __init__(self, system: System, width: int, beside: Encoder) -> None:
        super().__init__()
        self.encoder: Encoder = part_class(system.branch, "encoder")(system)
        self.project = nn.Sequential(
            nn.Dropout(system.dropout), nn.Linear(self.encoder.width, width)
        )
        # PMAM's β, which only its pretext trains.
        self.gain = nn.Parameter(torch.full((1,), system.branch_gain), requires_grad=False)
        same = all(isinstance(one, SpectrogramEncoder) for one in (self.encoder, beside))
        self.prefix = "" if same else "branch_"
        """Of its features' names. Without one, its mels are those that augmentation changes."""

    def features(self, waveforms: Tensor) -> Features:
        return {self.prefix + k: v for k, v in self.encoder.analyse(waveforms).items()}

    def forward(self, features: Features, valid_mask: Tensor) -> Tensor:
        """(batch, steps, width)"""
        prefix = self.prefix
        own = {k.removeprefix(prefix): v for k, v in features.items() if k.startswith(prefix)}
        return self.gain * self.project(self.encoder.encode(own, valid_mask).tokens.mean(2))


class Network(nn.Module):
    """Call it on (batch, `system.window_samples`) of audio, or on `features` and their mask."""

    def __init__(self, system: System, classes: Sequence[str]) -> None:
        super().__init__()
        self.system, self.classes, count = system, tuple(classes), len(classes)
        self.encoder: Encoder = part_class(system.encoder, "encoder")(system)
        self.encoder_is_cached = False
        context = part_class(system.context, "context")
        width = self.encoder.width if context.takes_any_width else system.width
        attends = system.pooling == "attention"
        self.tokens_per_step = self.encoder.bands if context.reads_grid and not attends else 1
        self.band_pooling = (
            QueryPooling(self.encoder.width, BAND_HEADS) if attends else nn.Identity()
        )
        self.projection = nn.Sequential()
        self.branch: Branch | None = None
        if system.branch != "none":
            width = (system.branch_width if context.takes_any_width else 0) or system.width
            self.projection += nn.Sequential(
                nn.Dropout(system.dropout), nn.Linear(self.encoder.width, width)
            )
            self.branch = Branch(system, width, beside=self.encoder)
        else:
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
        self.clip_pooling: QueryPooling | None = None
        if self.tagger and "attention" in (system.pooling, system.tag_pooling):
            normalise = system.tag_pooling == "auto"
            self.clip_pooling = QueryPooling(self.encoder.width, CLIP_HEADS, normalise)

    @classmethod
    def of(cls, classes: Sequence[str], pretrained: str = "public", **settings: Any) -> Self:
        """A new network for the names in `classes`, from the keys of docs/settings.md.

        A pretrained encoder gets its `public` weights, `random` ones, or those of a file.
        """
        from sed.models import weights  # It imports this module.

        if isinstance(classes, str) or not classes:
            raise ValueError(f"classes is {classes!r}: give a list of names")
        for encoder in weights.encoders_in(system := System.of(settings)):
            settings |= encoder.looked_up(system)
        network = cls(System.of(settings), classes)
        weights.load_pretrained(network, weights.find_pretrained(network.system, pretrained))
        return network

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def cached(self) -> bool:
        """Whether `features` are worth keeping on disk."""
        return self.encoder_is_cached or self.encoder.cached

    @property
    def mel_bands(self) -> int:
        """Those of the feature `mels`, which augmentation warps and filters."""
        if not self.encoder_is_cached:
            return self.encoder.mel_bands
        return self.branch.encoder.mel_bands if self.branch else 0

    def fit(self, batches: Iterable[Tensor]) -> None:
        """Learn whatever statistics of the training audio `features` needs."""
        if self.branch is not None:
            batches, again = tee(batches)
            self.branch.encoder.fit(again)
        self.encoder.fit(batches)

    def feature_recipe(self) -> tuple[object, nn.Module]:
        """The settings and the module that decide the `features`. They name the cache."""
        settings, module = self.encoder.feature_recipe()
        if self.branch is None:
            return settings, module
        others, other = self.branch.encoder.feature_recipe()
        return [settings, others], nn.ModuleList([module, other])

    def cache_encoder(self) -> None:
        """For a phase that freezes the encoder: its output becomes the `features`, if it can."""
        self.encoder.eval()
        self.encoder_is_cached = self.encoder.cached_when_frozen and not self.system.local_seconds
        if self.encoder_is_cached and self.branch is not None:
            self.branch.prefix = ""

    def features(self, waveforms: Tensor) -> Features:
        """All that can be computed from (batch, samples) before anything is trained."""
        waveforms = levelled(waveforms, self.system)
        if not self.encoder_is_cached:
            features = self.encoder.analyse(waveforms)
        else:
            tokens, summary, _ = self.encoder.encode_audio(waveforms)
            features = {"tokens": tokens.flatten(2).mT}
            features |= {"summary": summary()[..., None]} if summary else {}
        features |= self.branch.features(waveforms) if self.branch else {}
        # Rounded as in the cache, so that it makes no difference whether that is used.
        return {k: v.half().float() for k, v in features.items()} if self.cached else features

    def encode(self, features: Features, valid_mask: Tensor) -> Encoded:
        if not self.encoder_is_cached:
            return self.encoder.encode(features, valid_mask)
        # On a transposed view, a linear layer takes many times as long.
        tokens = features["tokens"].mT.contiguous().unflatten(2, (self.encoder.bands, -1))
        return Encoded(
            tokens, (lambda: features["summary"][..., 0]) if "summary" in features else None
        )

    def summary(self, encoded: Encoded) -> Tensor:
        """(batch, encoder's width): the whole clip, for a tagging head."""
        tokens, summary, last = encoded
        if self.clip_pooling is not None:
            return self.clip_pooling(last() if last else tokens.flatten(1, 2))[:, 0]
        return summary() if summary else tokens.mean((1, 2))

    def context_input(self, tokens: Tensor) -> Tensor:
        """(batch, time, bands, encoder's width) to (batch, tokens, width)."""
        tokens = self.projection(self.band_pooling(tokens))
        if self.context.reads_grid:
            return tokens.flatten(1, 2)
        return self.on_frames(tokens.mean(2), self.encoder)

    def with_branch(self, x: Tensor, features: Features, valid_mask: Tensor) -> Tensor:
        """The `context_input` plus the frames of any branch."""
        if self.branch is None:
            return x
        frames = self.on_frames(self.branch(features, valid_mask), self.branch.encoder)
        steps = stretch(frames, x.shape[1] // self.tokens_per_step)
        return x + steps.repeat_interleave(self.tokens_per_step, 1)

    def on_frames(self, steps: Tensor, encoder: Encoder) -> Tensor:
        """(batch, that encoder's steps, width) to (batch, frames, width)."""
        system = self.system
        if encoder.step_seconds:  # Unpadded patches end early: 99 where there is time for 100.
            room = int(system.hops * system.hop_seconds / encoder.step_seconds + 1e-6)
            steps = to_length(steps.mT, room).mT if room > steps.shape[1] else steps
        if system.downsampling == "average" and steps.shape[1] > system.frames:
            return averaged(steps, system.frames)
        return stretch(steps, system.frames)

    def embeddings(self, memory: Tensor) -> Tensor:
        """(batch, frames, width), from the context network's (batch, tokens, width)."""
        return stretch(memory.unflatten(1, (-1, self.tokens_per_step)).mean(2), self.system.frames)

    def forward(
        self,
        features: Features | Tensor,
        valid_mask: Tensor | None = None,
        local_hop_seconds: float = 0.0,
        temperature: float = 1.0,
    ) -> ModelOutput:
        """`valid_mask` is (batch, frames), and false where a frame is padding."""
        if isinstance(features, Tensor):
            if features.shape[1:] != (samples := self.system.window_samples,):
                raise ValueError(f"expected audio of (batch, {samples}), not {(*features.shape,)}")
            with torch.no_grad():
                features = self.features(features)
        if valid_mask is None:
            first = next(iter(features.values()))
            valid_mask = first.new_ones(len(first), self.system.frames, dtype=torch.bool)
        elif not torch.jit.is_tracing() and valid_mask.shape[1:] != (self.system.frames,):
            raise ValueError(f"valid_mask must be (batch, {self.system.frames})")
        encoded, tag_logits = self.encode(features, valid_mask), None
        if self.tagger is not None:
            tag_logits = self.tagger(self.summary(encoded)).float()
        x = self.context_input(encoded.tokens)
        if local_hop_seconds and self.system.local_seconds and not self.context.reads_grid:
            local, covered = sliding_windows(
                x, self._steps, features, valid_mask, self.system, local_hop_seconds
            )
            x = (x + torch.where(covered, local, self._uncovered(x))) / 2
        x = self.with_branch(x, features, valid_mask)
        (memory, tag_token), frames = self.context.encode(x), None
        if self.frame_head is not None:
            frames = self.frame_head(self.embeddings(memory), valid_mask, temperature)
            if tag_token is not None:
                tag_logits = self.frame_head.classify(tag_token).float()
        return ModelOutput(memory, frames, tag_logits)

    def _steps(self, features: Features, valid_mask: Tensor) -> tuple[Tensor, float | None]:
        tokens = self.encoder.encode(features, valid_mask).tokens
        return self.projection(self.band_pooling(tokens)).mean(2), self.encoder.step_seconds

    def _uncovered(self, whole: Tensor) -> Tensor:
        """What stands for the sliding windows' frames where none reaches."""
        if not self.system.halve_uncovered:
            return whole
        # MAT-SED's code leaves zeros there, and PMAM's projects them afterwards.
        zeros = whole.new_zeros(self.encoder.width)
        return self.projection(zeros) if self.branch else torch.zeros_like(whole)
