"""Every system is this network: front end, encoder, context, then a frame head or a decoder."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sed.config import System
from sed.models import fast_path, front_ends
from sed.models.context import Recurrent, RelativeTransformer, TemporalTransformer
from sed.models.decoder import QueryDecoder
from sed.models.encoders import ConvEncoder, CrnnEncoder, Encoder, ResNetEncoder
from sed.models.heads import FrameHead, FrameOutput
from sed.models.passt import Passt
from sed.models.queries import BoxQueries, LatentQueries, LearnedQueries
from sed.models.whisper import WhisperFrontEnd

FRONT_ENDS: dict[str, Callable[[System], front_ends.FrontEnd]] = {
    "plain": front_ends.PlainFrontEnd,
    "whisper": WhisperFrontEnd,
    "passt": front_ends.PasstFrontEnd,
    "dcase": front_ends.DcaseFrontEnd,
    "sedt": front_ends.SedtFrontEnd,
    "epic": front_ends.EpicFrontEnd,
}
ENCODERS: dict[str, Callable[[System, front_ends.FrontEnd], Encoder]] = {
    "conv": ConvEncoder,
    "passt": Passt,
    "crnn": CrnnEncoder,
    "resnet50": lambda _, front_end: ResNetEncoder(front_end),
}
# Sliding windows encoded at once. More gain nothing on a CPU, and cost memory.
LOCAL_BATCH = {"cpu": 4, "cuda": 128}


class Heard(NamedTuple):
    memory: Tensor
    """(batch, tokens, width), what the decoder attends to."""
    frames: FrameOutput | None
    tag_logits: Tensor | None
    """(batch, classes), unless the decoder or the attention pooling does the tagging."""


class Network(nn.Module):
    def __init__(self, system: System, classes: Sequence[str]) -> None:
        super().__init__()
        self.system, self.classes = system, tuple(classes)
        self.front_end = FRONT_ENDS[system.front_end](system)
        self.encoder = ENCODERS[system.encoder](system, self.front_end)
        # SEDT's transformer takes the encoder's grid as it is; the others take frames.
        self.keeps_grid = system.context == "transformer"
        self.tokens_per_frame = self.encoder.bands if self.keeps_grid else 1
        self.tap = self._tap()
        self.context = self._context()
        count = len(classes)
        self.frame_head = self.tagger = None
        if system.frame_head != "none":
            self.frame_head = FrameHead(system.width, count, system.frame_head)
        if system.frame_head == "linear" and system.decoder == "none":
            self.tagger = nn.Linear(self.encoder.width, count)
        if system.decoder != "none":
            self.queries = self._queries()
            self.decoder = QueryDecoder(system, count, self.tokens_per_frame)

    def _tap(self) -> nn.Sequential:
        """Fits the encoder's tokens to the context network."""
        layers: list[nn.Module] = []
        if self.encoder.width != self.system.width and self.system.context != "gru":
            layers.append(nn.Linear(self.encoder.width, self.system.width))
        if self.system.context in ("relative", "none"):
            layers.append(nn.LayerNorm(self.system.width))
        return nn.Sequential(*layers)

    def _context(self) -> nn.Module:
        match self.system.context:
            case "relative":
                return RelativeTransformer(self.system)
            case "transformer":
                return TemporalTransformer(self.system, self.tokens_per_frame)
            case "gru":
                return Recurrent(self.system, self.encoder.width)
        return nn.Identity()

    def _queries(self) -> LearnedQueries | LatentQueries | BoxQueries:
        if self.system.decoder == "diffsed_bb":
            return BoxQueries(self.system, len(self.classes))
        return (LearnedQueries if self.system.decoder == "sedt" else LatentQueries)(self.system)

    @property
    def device(self) -> torch.device:
        return self.front_end.window.device

    def encode(self, features: Tensor, summarise: bool) -> tuple[Tensor, Tensor]:
        """The context network's input, (batch, tokens, width), and the clip's summary."""
        tokens, summary = self.encoder(features, summarise)
        if summary is None:
            summary = tokens.mean((1, 2))
        if self.keeps_grid:
            return self.tap(tokens).flatten(1, 2), summary
        steps = self.tap(tokens).mean(2)
        lost = self.system.hops // self.encoder.stride - steps.shape[1]
        if lost > 0:  # PaSST's patches are unpadded: 99 where there is time for 100.
            steps = torch.cat([steps, steps[:, -1:].expand(-1, lost, -1)], dim=1)
        return stretch(steps, self.system.frames), summary

    def forward(
        self,
        features: Tensor,
        local_hop_seconds: float = 0.0,
        heard: Tensor | None = None,
        temperature: float = 1.0,
    ) -> Heard:
        tokens, summary = self.encode(features, summarise=self.tagger is not None)
        if local_hop_seconds and self.system.local_seconds and not self.keeps_grid:
            tokens = self._fuse_local(features, tokens, local_hop_seconds)
        memory = self.context(tokens)
        frames = None
        if self.frame_head is not None:
            steps = memory.unflatten(1, (-1, self.tokens_per_frame)).mean(2)
            frames = self.frame_head(stretch(steps, self.system.frames), heard, temperature)
        return Heard(memory, frames, None if self.tagger is None else self.tagger(summary).float())

    def _fuse_local(self, features: Tensor, whole: Tensor, hop_seconds: float) -> Tensor:
        """MAT-SED's fusion: half the whole clip's frames, half those of sliding windows."""
        system = self.system
        length = round(system.local_seconds / system.hop_seconds)
        hop = max(1, round(hop_seconds / system.hop_seconds))
        frames_per_hop = system.hop_seconds / system.frame_seconds
        total, covered = torch.zeros_like(whole), whole.new_zeros(system.frames, 1)
        at_once = (
            max(1, LOCAL_BATCH.get(whole.device.type, 1) // len(whole)) if fast_path.enabled else 1
        )
        starts = list(enumerate(range(0, system.hops - length + hop, hop)))
        # The last window is cut short, so it cannot share a batch.
        for _, group in groupby(starts, lambda s: (s[0] // at_once, s[1] + length > system.hops)):
            batch = [start for _, start in group]
            windows = torch.cat([features[..., start : start + length] for start in batch])
            steps = self.tap(self.encoder(windows, False).tokens).mean(2)
            local = stretch(steps, round(steps.shape[1] * self.encoder.stride * frames_per_hop))
            for start, frames in zip(batch, local.chunk(len(batch)), strict=True):
                first = round(start * frames_per_hop)
                frames = frames[:, : system.frames - first]
                total[:, first : first + frames.shape[1]] += frames
                covered[first : first + frames.shape[1]] += 1
        return torch.where(covered > 0, (whole + total / covered.clamp_min(1)) / 2, whole)


def stretch(steps: Tensor, frames: int) -> Tensor:
    """Interpolate (batch, steps, width) to (batch, frames, width)."""
    if steps.shape[1] == frames:
        return steps
    return F.interpolate(steps.mT, size=frames, mode="linear").mT
