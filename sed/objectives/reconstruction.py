"""The base of the pretexts: the context network restores corrupted encoder frames."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sed.config import Phase
from sed.data.batches import Batch
from sed.errors import UserError
from sed.models.network import Network
from sed.objectives.base import Objective, StepOutputs


class View(NamedTuple):
    frames: Tensor
    """(..., frames, width)"""
    scored: Tensor
    """(..., frames), true where the reconstruction counts."""


class Reconstruction(Objective):
    """A subclass writes `corrupt`."""

    kind = "pretext"
    supervised = False

    def __init__(self, phase: Phase, network: Network) -> None:
        super().__init__(phase, network)
        context, width = network.context, phase.system.width
        if context.reads_grid or not (phase.optimisation.context_lr and list(context.parameters())):
            raise UserError("a pretext needs a context such as relative, and a context_lr above 0")
        self.head = nn.Sequential(
            nn.Linear(width, width), nn.GELU(), nn.Linear(width, context.input_width)
        )

    def corrupt(self, frames: Tensor, generator: torch.Generator) -> dict[str, View]:
        """Named views of one clip's (frames, width), which it must leave untouched."""
        raise NotImplementedError

    def trains(self, network: Network) -> Collection[nn.Module]:
        return [network.context]  # Not the projection: shrinking the frames would lower the loss.

    def forward(self, network: Network, batch: Batch, outputs: StepOutputs) -> dict[str, Tensor]:
        """JiTTER's Eq. 7: each view is made from the clean frames, and the losses add."""
        with torch.no_grad():
            given = outputs.view(), outputs.valid_mask
            clean = network.context_input(network.encode(*given).tokens)
            clean = network.with_branch(clean, *given).float()
        terms = {}
        for name, (corrupted, scored) in self.views(clean, batch).items():
            errors = (self.head(network.context(corrupted)) - clean).square().mean(-1)
            terms[name] = self.mean_over_scored(errors, scored, batch)
        return terms

    def views(self, clean: Tensor, batch: Batch) -> dict[str, View]:
        """Those of (batch, frames, width), each clip corrupted as its seed decides."""
        generators = (torch.Generator().manual_seed(seed) for seed in batch.seeds)
        views = [self.corrupt(frames, g) for frames, g in zip(clean, generators, strict=True)]
        return {name: stacked(own[name] for own in views) for name in views[0]}

    @staticmethod
    def mean_over_scored(errors: Tensor, scored: Tensor, batch: Batch) -> Tensor:
        """A micro-batch's part of the loss, from two tensors of (batch, frames)."""
        scored = scored.to(errors)
        per_clip = (errors * scored).sum(1) / scored.sum(1).clamp_min(1)
        return per_clip.sum() / batch.totals["clips"]

    def frames_in(self, key: str, least_blocks: int) -> int:
        """The length of a block that the option `key` gives in seconds."""
        size = max(1, round(getattr(self.options, key) / self.system.frame_seconds))
        if self.system.frames // size < least_blocks:
            raise UserError(f"{key} is too long: a window must hold {least_blocks} blocks")
        return size


def stacked(views: Iterable[View]) -> View:
    """The views of clips as that of their batch."""
    return View(*map(torch.stack, zip(*views, strict=True)))


def share_of(rate: float, count: int, least: int = 1) -> int:
    """Rounded down, but never so far that a short window would be left as it is."""
    return max(least, int(rate * count + 1e-9)) if rate else 0
