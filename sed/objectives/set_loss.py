"""DETR's set loss in one dimension, as SEDT weighs it."""

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from sed.config import Losses
from sed.models.decoder import DecoderOutput
from sed.models.spans import Truth, to_edges

L1_WEIGHT = 5.0
GIOU_WEIGHT = 2.0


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


@torch.no_grad()
def match(output: DecoderOutput, truth: Truth, repeats: int) -> Tensor:
    """Each query's event, or -1: (layers, batch, queries). All costs reach the host at once."""
    edges, labels, counts = truth
    chances = output.logits.softmax(-1).take_along_dim(labels[None, :, None], dim=-1)
    costs = span_cost(to_edges(output.spans)[..., None, :], edges[:, None]) - chances
    table = costs.nan_to_num(0, 0, 0).cpu().numpy()  # The loop reports a loss that is not finite.
    matched = np.full(table.shape[:3], -1)
    for layer, clip in np.ndindex(*table.shape[:2]):
        if count := counts[clip]:
            times = repeats_for(count, table.shape[2], repeats)
            queries, columns = linear_sum_assignment(np.tile(table[layer, clip, :, :count], times))
            matched[layer, clip, queries] = columns % count
    return torch.from_numpy(matched).to(edges.device)


def set_loss(output: DecoderOutput, truth: Truth, losses: Losses) -> Tensor:
    """Each clip's loss, (batch,), summed over queries and layers."""
    edges, labels, _ = truth
    matched = match(output, truth, losses.match_repeats)
    found, event = matched >= 0, matched.clamp_min(0)
    predicted, true = to_edges(output.spans), edges[None].take_along_dim(event[..., None], dim=2)
    log_chances = output.logits.log_softmax(-1)
    label = labels[None].take_along_dim(event, dim=2)
    as_event = -log_chances.take_along_dim(label[..., None], dim=-1)[..., 0]
    as_nothing = -log_chances[..., -1]
    if losses.quality_targets:
        quality = overlaps(predicted.detach(), true)[0]
        as_event = quality * as_event + (1 - quality) * as_nothing
    per_query = torch.where(
        found, as_event + span_cost(predicted, true), losses.no_event_weight * as_nothing
    )
    return per_query.sum((0, 2)) / losses.match_repeats
