"""Fusing the decoder's queries with the frame head's scores."""

import numpy as np


def fuse(
    chances: np.ndarray, edges: np.ndarray, frames: np.ndarray, frame_seconds: float
) -> np.ndarray:
    """Each query's (queries, classes) confidence: its own and the frames' geometric mean."""
    times = np.arange(len(frames) + 1) * frame_seconds
    shares = np.diff(times.clip(edges[:, :1], edges[:, 1:]))
    inside = shares @ frames / shares.sum(1, keepdims=True).clip(1e-9)
    return np.sqrt(chances * inside)
