"""From a window's queries to its proposals, alone or fused with its frame scores."""

from dataclasses import replace

import numpy as np

from sed.config import Decoding
from sed.intervals import iou
from sed.runtime.outputs import CLASS, LEAST_SCORE, OFFSET, ONSET, SCORE, time_decimals

VOTING_IOU = 0.6
STEP_FRAMES = 2  # A change is the mean of this many frames less that of as many before.
REACH_FRAMES = 3.5  # The deviation of the Gaussian that discounts changes far from an edge.
FRAME_SHARE = 0.3  # The frames' weight in the confidence.


def proposals_of(
    probs: np.ndarray, edges: np.ndarray, tags: np.ndarray, frame_seconds: float, decoding: Decoding
) -> np.ndarray:
    """SEDT's decoding of (queries, classes) probabilities and (queries, 2) edges in seconds."""
    probs = probs * (tags >= decoding.tag_gate)
    if not decoding.vote:
        probs = probs * (np.arange(len(tags)) == probs.argmax(1)[:, None])
    long_enough = edges[:, 1] - edges[:, 0] >= max(decoding.min_seconds, _shortest(frame_seconds))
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


def fuse(
    probs: np.ndarray,
    edges: np.ndarray,
    tags: np.ndarray,
    frames: np.ndarray,
    frame_seconds: float,
    decoding: Decoding,
) -> np.ndarray:
    """Proposals from (queries, classes) `probs` at (queries, 2) `edges`, and (frames, classes).

    Each edge moves half-way to the sharpest nearby change in its class's frame scores. The
    confidence is a weighted geometric mean of the decoder's, that rise and that fall.
    """
    proposals = proposals_of(probs, edges, tags, frame_seconds, replace(decoding, max_overlap=0.5))
    sums = np.pad(frames.cumsum(0, dtype=float), ((1, 0), (0, 0)))
    wide = np.pad(sums, ((STEP_FRAMES, STEP_FRAMES), (0, 0)), mode="edge")
    rises = (wide[2 * STEP_FRAMES :] - 2 * sums + wide[: -2 * STEP_FRAMES]) / STEP_FRAMES
    rises = rises.T[proposals[:, CLASS].astype(int)]
    proposals[:, SCORE] **= 1 - FRAME_SHARE
    for edge, changes in (ONSET, rises), (OFFSET, -rises):
        distance = (np.arange(len(sums)) - proposals[:, [edge]] / frame_seconds) / REACH_FRAMES
        nearby = changes.clip(1e-3) * np.exp(-0.5 * distance**2)
        proposals[:, edge] = (proposals[:, edge] + nearby.argmax(1) * frame_seconds) / 2
        proposals[:, SCORE] *= nearby.max(1) ** (FRAME_SHARE / 2)
    proposals = proposals[proposals[:, OFFSET] - proposals[:, ONSET] > _shortest(frame_seconds)]
    return suppress(proposals, decoding.max_overlap, vote=False)


def _shortest(frame_seconds: float) -> float:
    """Ten units of the last decimal that is written."""
    return 10.0 ** (1 - time_decimals(frame_seconds))
