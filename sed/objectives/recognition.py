"""Cross-entropy over the classes, for clips that are one thing, such as trimmed segments."""

from torch import Tensor
from torch.nn import functional as F

from sed.data.batches import Batch
from sed.errors import UserError
from sed.models.network import Network
from sed.objectives.base import Objective, mean_over
from sed.objectives.outputs import StepOutputs


class RecognitionLoss(Objective):
    """A clip with several tags shares its target among them, and one with none adds nothing."""

    name = "recognition"

    def forward(self, network: Network, batch: Batch, outputs: StepOutputs) -> dict[str, Tensor]:
        if (logits := outputs.tag_logits) is None:
            raise UserError("the objective recognition needs a tagging head: set frame_head linear")
        targets, totals = batch.targets, batch.totals
        shares = targets.tags / targets.tags.sum(1, keepdim=True).clamp_min(1)
        errors = F.cross_entropy(logits.float(), shares, reduction="none")
        labelled = targets.strong + targets.weak
        return {"recognition": mean_over(errors, labelled, totals["strong"] + totals["weak"])}
