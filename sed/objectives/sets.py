"""DETR's set loss in one dimension, as SEDT weighs it."""

from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional as F

from sed.config import POSITIVE, Settings, setting
from sed.data.batches import Batch
from sed.errors import UserError
from sed.models.heads.spans import EventTargets, to_edges
from sed.models.heads.transformer import DecoderOutput
from sed.models.network import Network
from sed.objectives.base import Objective, mean_over
from sed.objectives.outputs import StepOutputs

L1_WEIGHT = 5.0
GIOU_WEIGHT = 2.0
UNSURE_COST = 100.0  # More than any match costs, so that scarce queries go to the surest events.


class Doubts(NamedTuple):
    """What labels that say only part leave open. `Targets` describes the fields."""

    confidences: Tensor
    reach: Tensor
    complete: Tensor


class SetLoss(Objective):
    name = "sets"

    class Options(Settings):
        set_weight: float = setting(1.0, "of the decoder's set loss")
        no_event_weight: float = setting(0.1, "of unmatched queries in the class loss")
        match_repeats: int = setting(1, "aid: queries matched to each event", within=POSITIVE)
        quality_targets: bool = setting(False, "aid: a query's class target is its IoU")

    def forward(self, network: Network, batch: Batch, outputs: StepOutputs) -> dict[str, Tensor]:
        if network.decoder is None:
            raise UserError("the objective sets needs a decoder")
        targets = batch.targets
        doubts = Doubts(targets.confidences, targets.reach, targets.complete)
        per_clip = set_loss(
            outputs.decoded, outputs.events, self.options, doubts if batch.partial else None
        )
        mean = mean_over(per_clip, targets.strong, batch.totals["events"])
        return {"set": self.options.set_weight * mean}


def overlaps(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """IoU and generalised IoU of (..., 2) onsets and offsets."""
    common = (a[..., 1].minimum(b[..., 1]) - a[..., 0].maximum(b[..., 0])).clamp_min(0)
    hull = (a[..., 1].maximum(b[..., 1]) - a[..., 0].minimum(b[..., 0])).clamp_min(1e-8)
    union = (a[..., 1] - a[..., 0] + b[..., 1] - b[..., 0] - common).clamp_min(1e-8)
    return common / union, common / union - (hull - union) / hull


def span_cost(predicted: Tensor, true: Tensor) -> Tensor:
    distance = (predicted - true).abs().sum(-1)
    return L1_WEIGHT * distance + GIOU_WEIGHT * (1 - overlaps(predicted, true)[1])


def repeats_for(events: int, queries: int, wanted: int) -> int:
    """No event is matched again while another could still go without a query."""
    return max(1, min(wanted, queries // max(events, 1)))


def within_known(predicted: Tensor, edges: Tensor, reach: Tensor) -> Tensor:
    """Predicted edges, less whatever they run on past an event's own while within its reach."""
    return predicted - predicted.clamp(edges.minimum(reach), edges.maximum(reach)) + edges


def unknown_shares(predicted: Tensor, complete: Tensor) -> Tensor:
    """(layers, batch, queries, classes): how much of each span's frames is unknown."""
    count = complete.shape[1]
    sums = F.pad((~complete).cumsum(1), (0, 0, 1, 0))[None]
    frames = count * predicted.detach().float().nan_to_num()
    first = frames[..., :1].floor().clamp(0, count - 1).long()
    stop = frames[..., 1:].ceil().clamp(max=count).long().maximum(first + 1)
    return (sums.take_along_dim(stop, dim=2) - sums.take_along_dim(first, dim=2)) / (stop - first)


@torch.no_grad()
def match(
    output: DecoderOutput, targets: EventTargets, repeats: int, doubts: Doubts | None = None
) -> Tensor:
    """Each query's event, or -1: (layers, batch, queries). All costs reach the host at once."""
    edges, labels, counts = targets
    probs = output.logits.softmax(-1).take_along_dim(labels[None, :, None], dim=-1)
    predicted = to_edges(output.spans)[..., None, :]
    if doubts is None:
        costs = span_cost(predicted, edges[:, None]) - probs
    else:
        cut = within_known(predicted, edges[:, None], doubts.reach[:, None])
        sure = doubts.confidences[:, None]
        costs = sure * (span_cost(cut, edges[:, None]) - probs) + (1 - sure) * UNSURE_COST
    table = costs.nan_to_num(0, 0, 0).cpu().numpy()  # The loop reports a loss that is not finite.
    matched = np.full(table.shape[:3], -1)
    for layer, clip in np.ndindex(*table.shape[:2]):
        if count := counts[clip]:
            times = repeats_for(count, table.shape[2], repeats)
            queries, columns = linear_sum_assignment(np.tile(table[layer, clip, :, :count], times))
            matched[layer, clip, queries] = columns % count
    return torch.from_numpy(matched).to(edges.device)


def set_loss(
    output: DecoderOutput,
    targets: EventTargets,
    options: SetLoss.Options,
    doubts: Doubts | None = None,
) -> Tensor:
    """Each clip's loss, (batch,), summed over queries and layers.

    With `doubts`, an unmatched query may claim a class as far as that is unknown over its span,
    and a soft event's loss is the mean of those with and without it, by its confidence.
    """
    edges, labels, _ = targets
    matched = match(output, targets, options.match_repeats, doubts)
    found, event = matched >= 0, matched.clamp_min(0)
    predicted, true = to_edges(output.spans), edges[None].take_along_dim(event[..., None], dim=2)
    log_probs = output.logits.log_softmax(-1)
    label = labels[None].take_along_dim(event, dim=2)
    as_event = -log_probs.take_along_dim(label[..., None], dim=-1)[..., 0]
    as_nothing = -log_probs[..., -1]
    if doubts is not None:
        allowed = F.pad(unknown_shares(predicted, doubts.complete), (0, 1), value=1)
        as_nothing = -(log_probs + allowed.log()).logsumexp(-1)
        reach = doubts.reach[None].take_along_dim(event[..., None], dim=2)
        predicted = within_known(predicted, true, reach)
    if options.quality_targets:
        quality = overlaps(predicted.detach(), true)[0]
        as_event = quality * as_event + (1 - quality) * as_nothing
    present, absent = as_event + span_cost(predicted, true), options.no_event_weight * as_nothing
    if doubts is not None:
        sure = doubts.confidences[None].take_along_dim(event, dim=2)
        present = sure * present + (1 - sure) * absent
    return torch.where(found, present, absent).sum((0, 2)) / options.match_repeats
