"""Distillation: other models' frame scores are soft targets, on every clip, labelled or not."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from sed.config import Phase, setting
from sed.data.batches import Batch
from sed.data.targets import padded_events
from sed.errors import UserError
from sed.events import LIKELY
from sed.intervals import runs_above
from sed.models.heads.transformer import EventTargets
from sed.models.network import Network
from sed.objectives.base import StepOutputs
from sed.objectives.set_loss import LabelMasks, SetLoss
from sed.runtime.postprocessing import Rule

TEACHERS = "teachers"  # Their scores' name in `batch.stored`.
TO_EVENTS = Rule(LIKELY, "median", 0.24)


class Distillation(SetLoss):
    """A decoder learns the events in those scores, each as a soft label of its highest."""

    name = "distillation"

    class Options(SetLoss.Options):
        teachers: tuple[str, ...] = setting(
            (), "models, or earlier phases, whose averaged frame scores are taught"
        )
        distillation_weight: float = setting(1.0, "of that loss; at 0 they are not run")

    def __init__(self, phase: Phase, network: Network) -> None:
        super().__init__(phase, network)
        if self.options.distillation_weight and not self.options.teachers:
            raise UserError("distillation needs teachers: name an exported model, or several")
        if self.options.teachers and self.system.tags_only:
            raise UserError("distillation needs a frame_head or a decoder")

    def forward(self, network: Network, batch: Batch, outputs: StepOutputs) -> dict[str, Tensor]:
        if not self.options.distillation_weight:
            return {}
        known, scores = ~batch.stored[TEACHERS].isnan(), batch.stored[TEACHERS].nan_to_num()
        per_clip = {}
        if (frames := outputs.student.frames) is not None:
            per_clip["distillation"] = _cross_entropy(frames.logits, scores, known)
        if network.decoder is not None:
            tags = _cross_entropy(outputs.decoded.tag_logits, scores.amax(1), known.all(1))
            per_clip["distilled_events"] = tags + self._of_events(scores, known, outputs)
        weight = self.options.distillation_weight / batch.totals["clips"]
        return {name: weight * losses.sum() for name, losses in per_clip.items()}

    def _of_events(self, scores: Tensor, known: Tensor, outputs: StepOutputs) -> Tensor:
        """(batch,), the set loss for each of the teachers' events in a clip."""
        step = self.system.frame_seconds
        times = np.arange(scores.shape[1] + 1) * step
        events = [
            runs_above(TO_EVENTS.filtered(one, step), TO_EVENTS.threshold, times)
            for one in scores.cpu().numpy()
        ]
        counts = list(map(len, events))
        padded = padded_events(events, max(1, *counts), self.system.window_seconds)
        table = torch.from_numpy(padded).to(scores.device)
        targets = EventTargets(table[..., :2], table[..., 2].long(), counts)
        masks = LabelMasks(table[..., 3], targets.edges, known)
        return self.per_clip(outputs.decoded, targets, masks) / table.new_tensor(counts).clamp_min(
            1
        )


def _cross_entropy(logits: Tensor, targets: Tensor, known: Tensor) -> Tensor:
    """(batch,), each clip's mean over what is known."""
    errors = F.binary_cross_entropy_with_logits(logits, targets, reduction="none") * known
    return errors.flatten(1).sum(1) / known.flatten(1).sum(1).clamp_min(1)
