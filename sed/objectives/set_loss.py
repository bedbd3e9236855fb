"""DETR's set loss in one dimension, as SEDT weighs it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn import functional as F

from sed.config import POSITIVE, Settings, setting
from sed.data.batches import Batch
from sed.errors import UserError
from sed.models.heads.transformer import DecoderOutput, EventTargets, to_edges
from sed.models.network import Network
from sed.objectives.base import Objective, StepOutputs, mean_over

L1_WEIGHT = 5.0
GIOU_WEIGHT = 2.0
UNSURE_COST = 100.0  # More than any match costs, so that scarce queries go to the surest events.


class LabelMasks(NamedTuple):
    """What soft or partial labels leave open. `Targets` describes the fields."""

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
        masks = LabelMasks(targets.confidences, targets.reach, targets.complete)
        per_clip = self.per_clip(outputs.decoded, outputs.events, masks if batch.partial else None)
        return {"set": mean_over(per_clip, targets.strong, batch.totals["events"])}

    def per_clip(
        self, output: DecoderOutput, events: EventTargets, masks: LabelMasks | None
    ) -> Tensor:
        options = self.options
        return options.set_weight * set_loss(
            output.logits,
            output.spans,
            *events,
            no_event_weight=options.no_event_weight,
            match_repeats=options.match_repeats,
            quality_targets=options.quality_targets,
            masks=masks,
        )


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
    logits: Tensor, spans: Tensor, targets: EventTargets, repeats: int, masks: LabelMasks | None
) -> Tensor:
    """Each query's event, or -1: (layers, batch, queries). All costs reach the host at once."""
    edges, labels, counts = targets
    probs = logits.softmax(-1).take_along_dim(labels[None, :, None], dim=-1)
    predicted = to_edges(spans)[..., None, :]
    if masks is None:
        costs = span_cost(predicted, edges[:, None]) - probs
    else:
        cut = within_known(predicted, edges[:, None], masks.reach[:, None])
        sure = masks.confidences[:, None]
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
    logits: Tensor,
    spans: Tensor,
    edges: Tensor,
    labels: Tensor,
    counts: Sequence[int] | None = None,
    *,
    no_event_weight: float = 0.1,
    match_repeats: int = 1,
    quality_targets: bool = False,
    masks: LabelMasks | None = None,
) -> Tensor:
    """Each clip's loss, (batch,), summed over queries and layers. SEDT divides by the events.

    `logits` is (batch, queries, classes + 1), with "no event" last, and `spans` has each query's
    centre and length. Both may have a first axis of decoder layers. The true events are `edges`,
    (batch, events, 2) onsets and offsets, and `labels`, (batch, events). If they are padded,
    `counts` says how many each clip has. All times are fractions of the window.

    With `masks`, an unmatched query may claim a class as far as that is unknown over its span,
    and a soft event's loss is the mean of those with and without it, by its confidence.
    """
    if logits.dim() == 3:
        logits, spans = logits[None], spans[None]
    counts = [labels.shape[-1]] * len(labels) if counts is None else counts
    fits = logits.dim() == 4 and labels.dim() == 2 and logits.shape[1] == len(labels) == len(counts)
    if not (fits and spans.shape == (*logits.shape[:3], 2) and edges.shape == (*labels.shape, 2)):
        raise ValueError(
            "set_loss takes logits (batch, queries, classes + 1), spans (batch, queries, 2), "
            "edges (batch, events, 2), labels (batch, events) and a count for each clip"
        )
    if not labels.shape[1]:  # Every query looks up an event, even if it then ignores it.
        edges, labels = F.pad(edges, (0, 0, 0, 1)), F.pad(labels, (0, 1))
    matched = match(logits, spans, EventTargets(edges, labels, list(counts)), match_repeats, masks)
    found, event = matched >= 0, matched.clamp_min(0)
    predicted, true = to_edges(spans), edges[None].take_along_dim(event[..., None], dim=2)
    log_probs = logits.log_softmax(-1)
    label = labels[None].take_along_dim(event, dim=2)
    as_event = -log_probs.take_along_dim(label[..., None], dim=-1)[..., 0]
    as_nothing = -log_probs[..., -1]
    if masks is not None:
        allowed = F.pad(unknown_shares(predicted, masks.complete), (0, 1), value=1)
        as_nothing = -(log_probs + allowed.log()).logsumexp(-1)
        reach = masks.reach[None].take_along_dim(event[..., None], dim=2)
        predicted = within_known(predicted, true, reach)
    if quality_targets:
        quality = overlaps(predicted.detach(), true)[0]
        as_event = quality * as_event + (1 - quality) * as_nothing
    present, absent = as_event + span_cost(predicted, true), no_event_weight * as_nothing
    if masks is not None:
        sure = masks.confidences[None].take_along_dim(event, dim=2)
        present = sure * present + (1 - sure) * absent
    return torch.where(found, present, absent).sum((0, 2)) / match_repeats
