"""What the network says of a window, of a recording, or of a piece of one."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

# The columns of an array of proposals.
ONSET, OFFSET, CLASS, SCORE = range(4)
LEAST_SCORE = 0.01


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


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Of each row of `a` with each of `b`; their first columns are onset and offset."""
    a, b = a[:, None], b[None]
    common = np.minimum(a[..., 1], b[..., 1]) - np.maximum(a[..., 0], b[..., 0])
    hull = np.maximum(a[..., 1], b[..., 1]) - np.minimum(a[..., 0], b[..., 0])
    return common.clip(0) / hull.clip(1e-9)
