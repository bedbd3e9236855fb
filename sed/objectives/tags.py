"""The losses of the tagging head, or of a decoder's tagging query."""

from torch import Tensor
from torch.nn import functional as F

from sed.data.batches import Batch
from sed.errors import UserError
from sed.models.network import Network
from sed.objectives.base import ClipObjective, Objective, StepOutputs, mean_over


class TagLoss(ClipObjective):
    """Binary cross-entropy."""

    name = "tags"

    def forward(self, network: Network, batch: Batch, outputs: StepOutputs) -> dict[str, Tensor]:
        if (logits := outputs.tag_logits) is None:
            return {}
        tags, weights = batch.targets.tags, batch.targets.tag_weights
        if batch.partial and (frames := outputs.student.frames) is not None:
            # Part of a window can show that a class is there, but never that it is not. From such
            # labels alone the head would tag everything, so elsewhere it follows the frame scores.
            unknown = (weights == 0) & (batch.targets.strong[:, None] > 0)
            tags, weights = frames.pooled.detach().where(unknown, tags), weights + unknown
        errors = F.binary_cross_entropy_with_logits(logits, tags, reduction="none") * weights
        return {"tags": self.options.tagging_weight * self.mean_over_tagged(errors, batch)}


class RecognitionLoss(Objective):
    """Cross-entropy over the classes, for clips that are one thing, such as trimmed segments.

    A clip with several tags shares its target among them, and one with none adds nothing.
    """

    name = "recognition"

    def forward(self, network: Network, batch: Batch, outputs: StepOutputs) -> dict[str, Tensor]:
        if (logits := outputs.tag_logits) is None:
            raise UserError("the objective recognition needs a tagging head: set frame_head linear")
        targets, totals = batch.targets, batch.totals
        shares = targets.tags / targets.tags.sum(1, keepdim=True).clamp_min(1)
        errors = F.cross_entropy(logits.float(), shares, reduction="none")
        labelled = targets.strong + targets.weak
        return {"recognition": mean_over(errors, labelled, totals["strong"] + totals["weak"])}
