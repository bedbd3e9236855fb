"""The losses of frame scores and of tags: against the labels, and against the mean teacher."""

import torch
from torch import Tensor
from torch.nn import functional as F

from sed.config import FRACTION, Phase, Settings, setting
from sed.config.training import ramp
from sed.data.batch_labels import Targets
from sed.data.batches import Batch
from sed.errors import UserError
from sed.models.heads.linear import FrameOutput, weighted_mean
from sed.models.network import Network
from sed.objectives.base import TEACHER, Objective, StepOutputs, mean_over


class ClipObjective(Objective):
    """The base of the losses with terms for a whole clip."""

    class Options(Settings):
        pooled_weight: float = setting(0.5, "of the pooled frame scores")
        tagging_weight: float = setting(2.0, "of the tagging head")
        tag_strong_clips: bool = setting(False, "strong clips give tags even beside weak ones")

    def mean_over_tagged(self, errors: Tensor, batch: Batch) -> Tensor:
        """`errors` is (batch, classes), and weighted already."""
        tagged, total = batch.targets.weak, batch.totals["weak"]
        if self.options.tag_strong_clips or not total:
            tagged, total = tagged + batch.targets.strong, total + batch.totals["strong"]
        return mean_over(errors, tagged, total)


class FrameLoss(Objective):
    """Binary cross-entropy of the frame scores."""

    name = "frames"

    class Options(Settings):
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
        return terms


class PooledLoss(ClipObjective):
    """Binary cross-entropy of the clip scores that are pooled from the frame scores."""

    name = "pooled"

    def forward(self, network: Network, batch: Batch, outputs: StepOutputs) -> dict[str, Tensor]:
        frames, targets = outputs.student.frames, batch.targets
        if frames is None:
            raise UserError("the objective pooled needs a frame_head")
        errors = _cross_entropy(frames.pooled, targets.tags) * targets.tag_weights
        if batch.partial:
            in_part = ~targets.known.all(1) & (targets.strong[:, None] > 0)
            errors = torch.where(in_part, _over_known_frames(frames, targets), errors)
        return {"pooled": self.options.pooled_weight * self.mean_over_tagged(errors, batch)}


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


class TagLoss(ClipObjective):
    """Binary cross-entropy of the tagging head, or of a decoder's tagging query."""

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


class Consistency(ClipObjective):
    """The mean teacher's loss (Tarvainen and Valpola 2017), on every clip, labelled or not.

    Both of the student's clip scores are held to the teacher's tagging head, as in MAT-SED.
    """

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
