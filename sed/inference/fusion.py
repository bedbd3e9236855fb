"""Fusing the two outputs: the decoder says what makes one event, the frames where its edges are."""

from dataclasses import replace

import numpy as np

from sed.inference.outputs import CLASS, OFFSET, ONSET, iou
from sed.inference.proposals import proposals_of, suppress
from sed.settings import Decoding

STEP_FRAMES = 2  # A change is the mean of this many frames less that of as many before.
# How far an edge is likely to move: so many frames, and this share of the event's length.
REACH_FRAMES, REACH_SHARE = 2, 0.25


def fuse(
    chances: np.ndarray,
    edges: np.ndarray,
    tags: np.ndarray,
    frames: np.ndarray,
    frame_seconds: float,
    decoding: Decoding,
) -> np.ndarray:
    """Proposals from (queries, classes) `chances` at (queries, 2) `edges`, and (frames, classes).

    Each edge moves to the sharpest nearby change in its class's frame scores. The confidence is
    the geometric mean of four figures: the decoder's support for the moved span, the mean frame
    score in it, the rise at its onset and the fall at its offset.
    """
    proposals = proposals_of(chances, edges, tags, replace(decoding, max_overlap=0.5))
    labels = proposals[:, CLASS].astype(int)
    sums = np.pad(frames.cumsum(0, dtype=float), ((1, 0), (0, 0)))
    wide = np.pad(sums, ((STEP_FRAMES, STEP_FRAMES), (0, 0)), mode="edge")
    rises = (wide[2 * STEP_FRAMES :] - 2 * sums + wide[: -2 * STEP_FRAMES]) / STEP_FRAMES
    spans = proposals[:, [ONSET, OFFSET]] / frame_seconds
    reach = REACH_FRAMES + REACH_SHARE * np.diff(spans)

    def sharpest(changes: np.ndarray, near: np.ndarray) -> np.ndarray:
        distance = (np.arange(len(changes)) - near[:, None]) / reach
        return (changes.T[labels].clip(1e-4) * np.exp(-0.5 * distance**2)).argmax(1)

    first, stop = sharpest(rises, spans[:, 0]), sharpest(-rises, spans[:, 1])
    first, stop, labels = (column[stop > first] for column in (first, stop, labels))
    moved = np.column_stack([first, stop]) * frame_seconds
    figures = [
        (iou(moved, edges) * chances.T[labels]).max(1),
        (sums[stop, labels] - sums[first, labels]) / (stop - first),
        rises[first, labels],
        -rises[stop, labels],
    ]
    confidence = np.prod(np.clip(figures, 1e-3, 1), axis=0) ** (1 / len(figures))
    return suppress(np.column_stack([moved, labels, confidence]), decoding.max_overlap, vote=False)
