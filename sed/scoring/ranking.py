"""Metrics of ranked lists: average precision, ROC area, and EPIC-Sounds' detection mAP."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd

from sed.events import CONFIDENCE
from sed.formats.scores import FrameScores
from sed.intervals import iou, pairs_in_ranges
from sed.scoring.compiling import njit
from sed.scoring.reference import Reference

IOU_THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5)
MAX_FPR = 0.1  # Of mpAUC, on segments of a second.


def class_mean(values: np.ndarray) -> np.ndarray:
    """The mean over the last axis of what is defined, or 0 if nothing is."""
    return np.nansum(values, axis=-1) / np.maximum(np.isfinite(values).sum(axis=-1), 1)


@njit(cache=True, nogil=True, error_model="numpy")
def _sorted_areas(
    scores: np.ndarray, positive: np.ndarray, recording: np.ndarray, draws: np.ndarray
) -> np.ndarray:
    """`draws` is (recordings, rows). The loops over rows are innermost, where they vectorise."""
    rows = draws.shape[1]
    tied = np.zeros((2, rows), np.int32)  # Negatives and positives at the present score.
    true, false, precision_sum, pairs = (
        np.zeros(rows),
        np.zeros(rows),
        np.zeros(rows),
        np.zeros(rows),
    )
    any_positive = False
    for i in range(len(scores)):
        counts, weight = tied[int(positive[i])], draws[recording[i]]
        for row in range(rows):
            counts[row] += weight[row]
        any_positive |= positive[i]
        last = i + 1 == len(scores)
        # A run of negatives counts as one tie, up to the first score that a positive has.
        if last or (scores[i + 1] != scores[i] and (any_positive or positive[i + 1])):
            for row in range(rows):
                pairs[row] += tied[0, row] * (true[row] + tied[1, row] / 2)
                false[row] += tied[0, row]
                true[row] += tied[1, row]
                precision_sum[row] += tied[1, row] * true[row] / max(true[row] + false[row], 1.0)
            tied[:], any_positive = 0, False
    true, false = np.where(true > 0, true, np.nan), np.where(false > 0, false, np.nan)
    return np.stack((precision_sum / true, pairs / (true * false)))


def ranking_areas(
    present: np.ndarray,
    scores: np.ndarray,
    recording: np.ndarray,
    weights: np.ndarray,
    known: np.ndarray | bool = True,
) -> np.ndarray:
    """Non-interpolated average precision and ROC area, NaN where undefined: (2, rows, C).

    `present`, `scores` and `known` are (N, C); item n weighs `weights[row, recording[n]]`.
    """
    areas, draws = [], np.ascontiguousarray(weights.T)
    known = np.broadcast_to(known, present.shape)
    for positive, column, counts in zip(present.T, scores.T.astype(float), known.T, strict=True):
        order = np.lexsort((~positive, -column))
        order = order[counts[order]]
        areas.append(_sorted_areas(column[order], positive[order], recording[order], draws))
    return np.stack(areas, axis=-1)


@njit(cache=True, nogil=True, error_model="numpy")
def _partial_areas(
    scores: np.ndarray,
    positive: np.ndarray,
    region: np.ndarray,
    draws: np.ndarray,
    negatives: np.ndarray,
) -> np.ndarray:
    """The sum of the hits above each negative, up to `MAX_FPR` of the `negatives`: (rows,)."""
    rows = draws.shape[1]
    room, hits, tied, area = MAX_FPR * negatives, np.zeros(rows), np.zeros(rows), np.zeros(rows)
    for i in range(len(scores)):
        weight = draws[region[i]]
        if i and scores[i] != scores[i - 1]:  # The curve is a staircase, so a tie earns nothing.
            for row in range(rows):
                hits[row], tied[row] = hits[row] + tied[row], 0
        for row in range(rows):
            if positive[i]:
                tied[row] += weight[row]
            else:
                step = min(room[row], weight[row])
                area[row], room[row] = area[row] + step * hits[row], room[row] - step
        if i % 64 == 0 and not room.any():
            break
    return area


def segment_partial_aucs(
    reference: Reference, tables: Sequence[FrameScores], weights: np.ndarray
) -> np.ndarray:
    """Each class's partial ROC area, (rows, C), from each region's scores; NaN where undefined."""
    counts = np.ceil(reference.seconds).astype(np.int64)
    starts, region = np.append(0, counts.cumsum()), np.arange(len(counts)).repeat(counts)
    peaks = np.zeros((len(region), len(reference.classes)))
    for start, count, table in zip(starts, counts, tables, strict=False):
        times, edges = table.times.round(6), np.arange(count + 1)
        first = (times.searchsorted(edges[:-1], "right") - 1).clip(0)
        stop = times.searchsorted(edges[1:]).clip(max=len(times) - 1)
        if len(own := np.flatnonzero(first < stop)):  # A frame may lie in two segments.
            heads = np.maximum.reduceat(table.values[: stop[own[-1]]], first[own])
            peaks[start + own] = np.maximum(heads, table.values[stop[own] - 1])
    truth, present = reference.merged, np.zeros(peaks.shape, bool)
    ends = np.array([np.floor(truth.onset), np.ceil(truth.offset)]).clip(0, counts[truth.recording])
    event, segment = pairs_in_ranges(*(starts[truth.recording] + ends.astype(np.int64)))
    present[segment, truth.label[event]] = True
    true = (
        np.array([np.bincount(region, own, len(counts)) for own in present.T]).T * reference.known
    )
    positives, negatives = weights @ true, weights @ (counts[:, None] * reference.known - true)
    areas, draws = np.zeros(positives.shape), np.ascontiguousarray(weights.T)
    for label in np.flatnonzero(true.any(axis=0)):
        order = np.argsort(-peaks[:, label])
        order = order[reference.known[region[order], label]]
        ranked = peaks[order, label], present[order, label], region[order]
        areas[:, label] = _partial_areas(*ranked, draws, negatives[:, label].copy())
    return areas / np.where(positives * negatives > 0, MAX_FPR * positives * negatives, np.nan)


@njit(cache=True, nogil=True)
def _claim(detected: np.ndarray, true: np.ndarray, detections: int, events: int) -> np.ndarray:
    """Go through the pairs in order of preference; say which detections got an event."""
    hit, claimed = np.zeros(detections, np.bool_), np.zeros(events, np.bool_)
    for pair in range(len(true)):
        if not hit[detected[pair]] and not claimed[true[pair]]:
            hit[detected[pair]] = claimed[true[pair]] = True
    return hit


@njit(cache=True, nogil=True, error_model="numpy")
def _envelope_sums(hit: np.ndarray, recording: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """The sum over hits of the best precision at that rank or a later one: (rows,)."""
    rows = draws.shape[1]
    hits, ranked = np.zeros(rows, np.int32), np.zeros(rows, np.int32)
    for i in range(len(hit)):
        weight = draws[recording[i]]
        for row in range(rows):
            ranked[row] += weight[row]
            hits[row] += weight[row] * hit[i]
    best, sums = np.zeros(rows), np.zeros(rows)
    for i in range(len(hit) - 1, -1, -1):
        weight = draws[recording[i]]
        if hit[i]:
            for row in range(rows):
                best[row] = max(best[row], hits[row] / max(ranked[row], 1))
                sums[row] += best[row] * weight[row]
                hits[row] -= weight[row]
        for row in range(rows):
            ranked[row] -= weight[row]
    return sums


def detection_precisions(
    reference: Reference, candidates: pd.DataFrame, weights: np.ndarray, unscored: Collection[str]
) -> np.ndarray:
    """Average precision, NaN for a class left out or without events: (IoU thresholds, rows, C)."""
    truth = reference.spans
    found = reference.encode(candidates.sort_values(CONFIDENCE, ascending=False, kind="stable"))
    detected, true, _ = found.overlaps(truth)
    ious = iou(found.edges[detected], truth.edges[true])
    order = np.lexsort((-ious, detected))
    detected, true, ious = detected[order], true[order], ious[order]
    events = weights @ truth.total().astype(float)
    sums = np.full((len(IOU_THRESHOLDS), *events.shape), np.nan)
    hits = [
        _claim(detected[ious >= least], true[ious >= least], len(found), len(truth))
        for least in IOU_THRESHOLDS
    ]
    draws = np.ascontiguousarray(weights.T)
    for label, own in enumerate(found.rows_by_class()):
        if reference.classes[label] not in unscored:
            sums[..., label] = [_envelope_sums(h[own], found.recording[own], draws) for h in hits]
    return sums / np.where(events > 0, events, np.nan)
