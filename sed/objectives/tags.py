"""Binary cross-entropy of the tagging head, or of a decoder's tagging query."""

from torch import Tensor
from torch.nn import functional as F

from sed.data.batches import Batch
from sed.models.network import Network
from sed.objectives.base import ClipObjective
from sed.objectives.outputs import StepOutputs


class TagLoss(ClipObjective):
    name = "tags"

    def forward(self, network: Network, batch: Batch, outputs: StepOutputs) -> dict[str, Tensor]:
        if (logits := outputs.tag_logits) is None:
            return {}
        errors = F.binary_cross_entropy_with_logits(logits, batch.targets.tags, reduction="none")
        errors = errors * batch.targets.tag_weights
        return {"tags": self.options.tagging_weight * self.mean_over_tagged(errors, batch)}
