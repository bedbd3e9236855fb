"""From a window's queries to its proposals."""

import numpy as np

from sed.config import Decoding
from sed.intervals import iou
from sed.runtime.outputs import CLASS, LEAST_SCORE, OFFSET, ONSET, SCORE

VOTING_IOU = 0.6


def proposals_of(
    probs: np.ndarray, edges: np.ndarray, tags: np.ndarray, decoding: Decoding
) -> np.ndarray:
    """SEDT's decoding of (queries, classes) probabilities and (queries, 2) edges in seconds."""
    probs = probs * (tags >= decoding.tag_gate)
    if not decoding.vote:
        probs = probs * (np.arange(len(tags)) == probs.argmax(1)[:, None])
    long_enough = edges[:, 1] - edges[:, 0] >= max(decoding.min_seconds, 1e-3)
    queries, labels = np.nonzero((probs >= LEAST_SCORE) & long_enough[:, None])
    proposals = np.column_stack([edges[queries], labels, probs[queries, labels]]).astype(float)
    return suppress(proposals, decoding.max_overlap, decoding.vote)


def suppress(proposals: np.ndarray, max_overlap: float, vote: bool) -> np.ndarray:
    """Among proposals of a class that overlap by more than `max_overlap`, keep the best."""
    proposals = proposals[np.argsort(-proposals[:, SCORE], kind="stable")]
    overlap = iou(proposals[:, None], proposals) * (
        proposals[:, None, CLASS] == proposals[:, CLASS]
    )
    alive = np.ones(len(proposals), bool)
    for n in range(len(proposals)):
        if alive[n]:
            alive[n + 1 :] &= overlap[n, n + 1 :] <= max_overlap
    kept = proposals[alive]
    if vote:
        weights = (overlap[alive] >= VOTING_IOU) * proposals[:, SCORE] ** 2
        kept[:, [ONSET, OFFSET]] = weights @ proposals[:, :2] / weights.sum(1, keepdims=True)
    return kept
