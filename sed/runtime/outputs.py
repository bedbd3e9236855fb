"""What a back end says of a batch of windows, and what that means for a recording."""

import math
from collections.abc import Iterable
from typing import NamedTuple, Protocol

import numpy as np

# The columns of an array of proposals.
ONSET, OFFSET, CLASS, SCORE = range(4)
LEAST_SCORE = 0.01
NO_EVENTS = np.zeros((0, 4))


class Outputs(NamedTuple):
    """One of `frames` and `proposals` is given, as the setting `output` says."""

    frames: np.ndarray | None
    """(frames, classes)"""
    proposals: np.ndarray | None
    """(events, 4), in seconds."""
    tags: np.ndarray
    """(classes,)"""


def concatenated(pieces: Iterable[Outputs]) -> Outputs:
    frames, proposals, tags = zip(*pieces, strict=True)
    return Outputs(
        None if frames[0] is None else np.concatenate(frames),
        None if proposals[0] is None else np.concatenate(proposals),
        np.max(tags, axis=0),
    )


def passing(proposals: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return proposals[proposals[:, SCORE] > thresholds[proposals[:, CLASS].astype(int)]]


def in_order(proposals: np.ndarray) -> np.ndarray:
    return proposals[np.lexsort((proposals[:, CLASS], proposals[:, ONSET]))]


def time_decimals(frame_seconds: float) -> int:
    """Times are written to a hundredth of a frame, or finer."""
    return max(4, 2 + math.ceil(-math.log10(frame_seconds) - 1e-9))


def as_frames(outputs: Outputs, count: int, frame_seconds: float) -> np.ndarray:
    """The frame scores; for a decoder, `count` frames with the best proposal's score in each."""
    if outputs.proposals is None:
        assert outputs.frames is not None
        return outputs.frames
    frames = np.zeros((count, len(outputs.tags)), np.float32)
    for onset, offset, label, score in outputs.proposals.tolist():
        first = round(onset / frame_seconds)
        covered = frames[first : max(first + 1, round(offset / frame_seconds)), int(label)]
        np.maximum(covered, score, out=covered)
    return frames


class WindowOutputs(NamedTuple):
    """Probabilities for a batch of windows. What the model does not give is None."""

    tags: np.ndarray
    """(windows, classes): whether the class occurs."""
    frames: np.ndarray | None = None
    """(windows, frames, classes)"""
    query_probs: np.ndarray | None = None
    """(windows, queries, classes)"""
    query_edges: np.ndarray | None = None
    """(windows, queries, 2): onset and offset in seconds."""
    recognition: np.ndarray | None = None
    """(windows, classes), summing to 1: what the window is, if it is one thing."""


class Backend(Protocol):
    batch_size: int
    """The number of windows that it is best given at once."""

    def __call__(self, windows: np.ndarray, valid_frames: np.ndarray) -> WindowOutputs:
        """`windows` is (windows, samples), padded with zeros after `valid_frames` frames each."""

    def embed(self, windows: np.ndarray, valid_frames: np.ndarray) -> np.ndarray:
        """(windows, frames, width): what the heads are given of each frame."""
