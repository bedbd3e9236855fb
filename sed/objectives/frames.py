"""Binary cross-entropy of the frame scores, and of the clip scores pooled from them."""

import torch
from torch import Tensor
from torch.nn import functional as F

from sed.config import setting
from sed.data.batch_labels import Targets
from sed.data.batches import Batch
from sed.errors import UserError
from sed.models.heads.linear import FrameOutput, weighted_mean
from sed.models.network import Network
from sed.objectives.base import ClipObjective, StepOutputs, mean_over


class FrameLoss(ClipObjective):
    name = "frames"

    class Options(ClipObjective.Options):
        absence_prior: float = setting(
            0.0, "weight of a pull towards absence where labels say nothing; 0 for none"
        )

    def forward(self, network: Network, batch: Batch, outputs: StepOutputs) -> dict[str, Tensor]:
        frames, targets = outputs.student.frames, batch.targets
        if frames is None:
            raise UserError("the objective frames needs a frame_head")
        errors = F.binary_cross_entropy_with_logits(frames.logits, targets.frames, reduction="none")
        strong = targets.strong, batch.totals["strong"]
        terms = {"frames": mean_over(errors * targets.frame_weights, *strong)}
        if frames.activity is not None:
            terms["activity"] = mean_over(_activity_errors(frames.activity, targets), *strong)
        if self.options.absence_prior:
            # Verdicts show only what a detector took for a class. From them alone, nothing tells
            # a model that the class is absent from all other sound.
            unknown = mean_over(errors * ~targets.known, *strong)
            terms["absence"] = self.options.absence_prior * unknown
        errors = _cross_entropy(frames.pooled, targets.tags) * targets.tag_weights
        if batch.partial:
            in_part = ~targets.known.all(1) & (targets.strong[:, None] > 0)
            errors = torch.where(in_part, _over_known_frames(frames, targets), errors)
        return terms | {"pooled": self.options.pooled_weight * self.mean_over_tagged(errors, batch)}


def _activity_errors(logits: Tensor, targets: Targets) -> Tensor:
    """It weighs as one more class. It is known in an event, and where every class is known."""
    active = targets.frames.amax(-1, keepdim=True)
    known = (active > 0) | targets.known.all(-1, keepdim=True)
    errors = F.binary_cross_entropy_with_logits(logits, active, reduction="none")
    return errors * known / targets.frames.shape[-1]


def _over_known_frames(frames: FrameOutput, targets: Targets) -> Tensor:
    """(batch, classes): the pooled loss of the known frames, as if they were all the clip."""
    weights = frames.scores if frames.weights is None else frames.weights
    pooled = weighted_mean(frames.scores, weights * targets.known)
    return _cross_entropy(pooled, targets.frames.amax(1)) * targets.frame_weights.mean(1)


def _cross_entropy(probs: Tensor, targets: Tensor) -> Tensor:
    """torch's own refuses autocast, and raises on NaN where the loop would report it."""
    probs = probs.clamp(1e-7, 1 - 1e-7)
    return -(targets * probs.log() + (1 - targets) * (-probs).log1p())
