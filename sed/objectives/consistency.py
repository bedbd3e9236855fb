"""The mean teacher's loss (Tarvainen and Valpola 2017), on every clip, labelled or not."""

import torch
from torch import Tensor

from sed.config import FRACTION, Phase, setting
from sed.config.training import ramp
from sed.data.batches import Batch
from sed.errors import UserError
from sed.models.network import Network
from sed.objectives.base import TEACHER, ClipObjective, StepOutputs


class Consistency(ClipObjective):
    """Both of the student's clip scores are held to the teacher's tagging head, as in MAT-SED."""

    name = "consistency"

    class Options(ClipObjective.Options):
        consistency: float = setting(0.0, "final weight of agreement with the teacher")
        consistency_ramp: float = setting(0.5, "the weight rises until here", within=FRACTION)
        consistency_shape: str = setting(
            "linear", "how it rises", ("linear", "sigmoid", "exponential")
        )
        teacher_hop_seconds: float = setting(
            0.0, "step of the teacher's sliding windows; 0 for none"
        )

    def __init__(self, phase: Phase, network: Network) -> None:
        super().__init__(phase, network)
        if self.options.consistency and not phase.optimisation.ema:
            raise UserError("consistency needs a teacher: set ema")
        if self.options.consistency and network.frame_head is None:
            raise UserError("consistency needs a frame_head")

    def forward(self, network: Network, batch: Batch, outputs: StepOutputs) -> dict[str, Tensor]:
        options, frames = self.options, outputs.student.frames
        if not options.consistency or frames is None or outputs.teacher is None:
            return {}
        with torch.no_grad():
            view, hop = outputs.view(TEACHER), options.teacher_hop_seconds
            taught = outputs.teacher(view, outputs.valid_mask, hop)
        # Partial labels seldom say that a class is absent, so a tagging head cannot lead then.
        by_frames = taught.tag_logits is None or batch.partial
        tags = taught.frames.pooled if by_frames else taught.tag_logits.sigmoid()
        errors = (frames.scores - taught.frames.scores).square().mean((1, 2))
        errors = errors + options.pooled_weight * (frames.pooled - tags).square().mean(1)
        if (logits := outputs.tag_logits) is not None:
            errors = errors + options.tagging_weight * (logits.sigmoid() - tags).square().mean(1)
        risen = ramp(options.consistency_shape, outputs.progress, options.consistency_ramp)
        return {"consistency": options.consistency * risen * errors.sum() / batch.totals["clips"]}
