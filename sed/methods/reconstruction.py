"""Phase 1 of JiTTER and MAT-SED: the context network restores corrupted encoder frames."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from sed.config import Phase
from sed.data.augment import colour
from sed.data.batches import Batch
from sed.errors import UserError
from sed.methods.base import NetworkMethod
from sed.models.network import Network
from sed.objectives.corruption import View, block_mask, block_shuffle, frame_shuffle

Corruption = Callable[[Tensor, torch.Generator], View]


class Reconstruction(NetworkMethod):
    def __init__(self, network: Network, phase: Phase) -> None:
        if phase.system.context != "relative" or not phase.optimisation.context_lr:
            raise UserError("pretraining needs context relative, and a context_lr above 0")
        # The tap is frozen with the encoder: else shrinking the frames would lower the loss.
        super().__init__(
            network, phase, [part for part in network.children() if part is not network.context]
        )
        width = phase.system.width
        self.head = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.Linear(width, width))
        if phase.pretext.pretext == "mask":
            self.mask_token = nn.Parameter(0.02 * torch.randn(width))
        self.corruptions = self._corruptions()

    def _corruptions(self) -> dict[str, Corruption]:
        task = self.phase.pretext
        if task.pretext == "mask":
            size = self._frames_in("mask_seconds", least_blocks=2)
            return {"mask": lambda x, g: block_mask(x, size, task.mask_rate, self.mask_token, g)}
        views: dict[str, Corruption] = {}
        if task.block_rate:
            block = self._frames_in("block_seconds", least_blocks=4)
            views["block_shuffle"] = lambda x, g: block_shuffle(
                x, block, task.block_rate, task.block_noise, task.flip_rate, g
            )
        if task.frame_block_rate:
            span = self._frames_in("frame_block_seconds", least_blocks=1)
            if span * task.frame_rate < 2:
                raise UserError(
                    f"frame shuffle would move fewer than two of a block's {span} frames: "
                    "raise frame_block_seconds or frame_rate"
                )
            views["frame_shuffle"] = lambda x, g: frame_shuffle(
                x, span, task.frame_block_rate, task.frame_rate, g
            )
        if not views:
            raise UserError("block_rate and frame_block_rate are both 0: nothing is shuffled")
        return views

    def _frames_in(self, key: str, least_blocks: int) -> int:
        system = self.phase.system
        size = max(1, round(getattr(self.phase.pretext, key) / system.frame_seconds))
        if system.frames // size < least_blocks:
            raise UserError(f"{key} is too long: a window must hold {least_blocks} blocks")
        return size

    def forward(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        """Eq. 7: each view is made from the clean frames, and the losses add."""
        with torch.no_grad():
            features = colour(self.features(batch), batch.draws, view=0)
            clean = self.network.encode(features, summarise=False)[0].float()
        generators = [torch.Generator().manual_seed(seed) for seed in batch.seeds]
        terms = {}
        for name, corrupt in self.corruptions.items():
            views = [corrupt(frames, g) for frames, g in zip(clean, generators, strict=True)]
            restored = self.head(self.network.context(torch.stack([view.frames for view in views])))
            scored = torch.stack([view.scored for view in views]).to(clean)
            errors = (restored - clean).square().mean(-1)
            terms[name] = ((errors * scored).sum(1) / scored.sum(1)).sum() / batch.totals["clips"]
        return terms
