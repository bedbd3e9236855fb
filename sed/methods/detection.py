"""Training a detector: frame losses, the set loss and a mean teacher, as far as it has them."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from sed.config import Phase
from sed.data.augment import colour
from sed.data.batches import Batch
from sed.errors import UserError
from sed.methods.base import NetworkMethod
from sed.models.decoder import DecoderOutput
from sed.models.heads import FrameOutput
from sed.models.network import Network
from sed.models.queries import LearnedQueries
from sed.models.spans import Truth
from sed.objectives.set_loss import set_loss
from sed.training.ema import update_teacher
from sed.training.schedules import ramp

STUDENT, TEACHER = 0, 1


class Detection(NetworkMethod):
    def __init__(self, network: Network, phase: Phase) -> None:
        super().__init__(network, phase, frozen=[])
        self.teacher = None
        if phase.optimisation.ema:
            shared = {id(network.front_end): network.front_end}
            self.teacher = deepcopy(network, shared).requires_grad_(False)
            parts = zip(network.children(), self.teacher.children(), strict=True)
            self.frozen += [theirs for ours, theirs in parts if ours in self.frozen]
        elif phase.losses.consistency or "teacher" in phase.optimisation.select_from:
            raise UserError("consistency and select_from teacher need a teacher: set ema")
        if phase.losses.consistency and network.frame_head is None:
            raise UserError("consistency needs a frame_head")

    def forward(self, batch: Batch, progress: float) -> dict[str, Tensor]:
        losses, targets, totals = self.phase.losses, batch.targets, batch.totals
        features = self.features(batch)
        memory, frames, tag_logits = self.network(colour(features, batch.draws, STUDENT))
        tagged, tagged_total = targets.weak, totals["weak"]
        if losses.tag_strong_clips or not tagged_total:
            tagged, tagged_total = tagged + targets.strong, tagged_total + totals["strong"]
        terms = {}
        if self.phase.system.decoder != "none":
            truth = Truth(targets.edges, targets.labels, batch.events)
            decoded = self._decode(truth, batch.seeds, memory)
            tag_logits = decoded.tag_logits
            per_clip = set_loss(decoded, truth, losses)
            terms["set"] = losses.set_weight * _mean(per_clip, targets.strong, totals["events"])
        if frames is not None:
            errors = F.binary_cross_entropy_with_logits(
                frames.logits, targets.frames, reduction="none"
            )
            terms["frames"] = _mean(errors, targets.strong, totals["strong"])
            errors = _cross_entropy(frames.pooled, targets.tags)
            terms["pooled"] = losses.pooled_weight * _mean(errors, tagged, tagged_total)
        if tag_logits is not None:
            errors = F.binary_cross_entropy_with_logits(tag_logits, targets.tags, reduction="none")
            terms["tags"] = losses.tagging_weight * _mean(errors, tagged, tagged_total)
        if losses.consistency:
            weight = losses.consistency * ramp(
                losses.consistency_shape, progress, losses.consistency_ramp
            )
            errors = self._disagreement(colour(features, batch.draws, TEACHER), frames, tag_logits)
            terms["consistency"] = weight * errors.sum() / totals["clips"]
        return terms

    def _decode(self, truth: Truth, seeds: list[int], memory: Tensor) -> DecoderOutput:
        source = self.network.queries
        if isinstance(source, LearnedQueries):
            return self.network.decoder(source(len(memory)), memory)
        queries = source(truth, seeds, self.phase.losses.pure_noise_rate)
        return self.network.decoder(queries, memory)

    def _disagreement(
        self, features: Tensor, frames: FrameOutput, tag_logits: Tensor | None
    ) -> Tensor:
        """(batch,). Both of the student's clip scores are held to the teacher's tagging head."""
        assert self.teacher is not None
        losses = self.phase.losses
        with torch.no_grad():
            taught = self.teacher(features, losses.teacher_hop_seconds)
        tags = taught.frames.pooled if taught.tag_logits is None else taught.tag_logits.sigmoid()
        errors = (frames.scores - taught.frames.scores).square().mean((1, 2))
        errors = errors + losses.pooled_weight * (frames.pooled - tags).square().mean(1)
        if tag_logits is not None:
            errors = errors + losses.tagging_weight * (tag_logits.sigmoid() - tags).square().mean(1)
        return errors

    def after_step(self, step: int) -> None:
        if self.teacher is not None:
            update_teacher(self.teacher, self.network, step, self.phase.optimisation.ema)

    def candidates(self) -> dict[str, nn.Module]:
        networks: dict[str, Any] = {"student": self.network, "teacher": self.teacher}
        return {name: networks[name] for name in self.phase.optimisation.select_from}

    def restart_from(self, weights: dict[str, Tensor]) -> None:
        for network in filter(None, (self.network, self.teacher)):
            network.load_state_dict(weights)


def _mean(errors: Tensor, chosen: Tensor, total: int) -> Tensor:
    """This micro-batch's part of a mean over the global batch's `total` clips or events."""
    return (errors.reshape(len(errors), -1).mean(1) * chosen).sum() / max(total, 1)


def _cross_entropy(chances: Tensor, targets: Tensor) -> Tensor:
    """torch's own refuses autocast, and raises on NaN where the loop would report it."""
    chances = chances.clamp(1e-7, 1 - 1e-7)
    return -(targets * chances.log() + (1 - targets) * (-chances).log1p())
