"""Metrics of ranked lists: average precision, ROC area, and EPIC-Sounds' detection mAP."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from numba import njit

from sed.events import CONFIDENCE
from sed.intervals import iou
from sed.scoring.reference import Reference
from sed.scoring.spans import overlaps

IOU_THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5)


def class_mean(values: np.ndarray) -> np.ndarray:
    """The mean over the last axis of what is defined, or 0 if nothing is."""
    return np.nansum(values, axis=-1) / np.maximum(np.isfinite(values).sum(axis=-1), 1)


@njit(cache=True, nogil=True)
def _sorted_areas(
    scores: np.ndarray, positive: np.ndarray, recording: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    areas = np.full((2, len(weights)), np.nan)
    for row, weight in enumerate(weights):
        true = false = true_before = false_before = 0
        precision_sum = pairs = 0.0
        for i in range(len(scores)):
            true += weight[recording[i]] * positive[i]
            false += weight[recording[i]] * (not positive[i])
            if i + 1 == len(scores) or scores[i + 1] != scores[i]:
                if true > true_before:
                    precision_sum += (true - true_before) * true / (true + false)
                pairs += (false - false_before) * (true + true_before) / 2
                true_before, false_before = true, false
        if true:
            areas[0, row] = precision_sum / true
        if true and false:
            areas[1, row] = pairs / (true * false)
    return areas


def ranking_areas(
    present: np.ndarray, scores: np.ndarray, recording: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Non-interpolated average precision and ROC area, NaN where undefined: (2, rows, C).

    `present` and `scores` are (N, C); item n weighs `weights[row, recording[n]]`.
    """
    areas = []
    for positive, column in zip(present.T, scores.T.astype(float), strict=True):
        order = np.argsort(-column)
        areas.append(_sorted_areas(column[order], positive[order], recording[order], weights))
    return np.stack(areas, axis=-1)


@njit(cache=True, nogil=True)
def _claim(detected: np.ndarray, true: np.ndarray, detections: int, events: int) -> np.ndarray:
    """Go through the pairs in order of preference; say which detections got an event."""
    hit, claimed = np.zeros(detections, np.bool_), np.zeros(events, np.bool_)
    for pair in range(len(true)):
        if not hit[detected[pair]] and not claimed[true[pair]]:
            hit[detected[pair]] = claimed[true[pair]] = True
    return hit


@njit(cache=True, nogil=True)
def _envelope_sums(hit: np.ndarray, recording: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The sum over hits of the best precision at that rank or a later one: (rows,)."""
    sums = np.zeros(len(weights))
    for row, weight in enumerate(weights):
        hits = ranked = 0
        for i in range(len(hit)):
            ranked += weight[recording[i]]
            hits += weight[recording[i]] * hit[i]
        best = 0.0
        for i in range(len(hit) - 1, -1, -1):
            if hit[i] and weight[recording[i]]:
                best = max(best, hits / ranked)
                sums[row] += best * weight[recording[i]]
                hits -= weight[recording[i]]
            ranked -= weight[recording[i]]
    return sums


def detection_precisions(
    reference: Reference, candidates: pd.DataFrame, weights: np.ndarray, unscored: Collection[str]
) -> np.ndarray:
    """Average precision, NaN for a class left out or without events: (IoU thresholds, rows, C)."""
    truth = reference.spans
    found = reference.encode(candidates.sort_values(CONFIDENCE, ascending=False, kind="stable"))
    detected, true, _ = overlaps(found, truth)
    ious = iou(found.edges[detected], truth.edges[true])
    order = np.lexsort((-ious, detected))
    detected, true, ious = detected[order], true[order], ious[order]
    events = weights @ truth.total().astype(float)
    sums = np.full((len(IOU_THRESHOLDS), *events.shape), np.nan)
    hits = [
        _claim(detected[ious >= least], true[ious >= least], len(found), len(truth))
        for least in IOU_THRESHOLDS
    ]
    for label, name in enumerate(reference.classes):
        if name not in unscored:
            own = np.flatnonzero(found.label == label)
            sums[..., label] = [_envelope_sums(h[own], found.recording[own], weights) for h in hits]
    return sums / np.where(events > 0, events, np.nan)
