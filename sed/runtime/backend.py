"""What the detector needs of whatever runs a network: torch, ONNX Runtime or an ensemble."""

from importlib.util import find_spec
from typing import NamedTuple, Protocol

import numpy as np

BACKENDS = ("auto", "onnx", "torch")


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


def runs_graphs() -> bool:
    """ONNX Runtime comes out later for a new Python than torch does."""
    return find_spec("onnxruntime") is not None
