"""Recipes for sound event detection."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterable

    import pandas as pd
    from matplotlib.figure import Figure
    from numpy.typing import ArrayLike

    from sed.runtime.detector import Detector

__version__ = "0.4.0"


def load(
    model_dir: str | PathLike[str] | Iterable[str | PathLike[str]],
    device: str | None = None,
    *,
    trust_code: bool = False,
    backend: str = "auto",
    classes: Iterable[str] | None = None,
    **sampling: int,
) -> Detector:
    """Open an exported model, on the GPU if there is one and `device` names no other.

    `model_dir` may be the name of a ready-made model, or a list of models, which then detect as one
    ensemble. `classes` keeps only those that it names.

    On a CPU, ONNX Runtime runs the model's graph, if it has one. `backend` may insist on "onnx" or
    "torch". A DiffSED model also takes `decode_queries`, `sampling_steps` and `noise_draws`, which
    need torch. So do parts of a user's own without a graph, and `trust_code` to import their code.
    """
    from sed.loading import load_detector  # Imported late, to keep `import sed` quick.

    return load_detector(model_dir, device, trust_code, backend, classes, **sampling)


def plot(
    audio: str | PathLike[str] | ArrayLike,
    events: pd.DataFrame | None = None,
    sample_rate: int | None = None,
    *,
    start: float = 0.0,
    stop: float | None = None,
    channel: int | None = None,
) -> Figure:
    """A spectrogram of a file or of samples, with a table of `events` drawn over it.

    It shows `start` to `stop` seconds, by default a minute. A notebook displays the figure, and
    its `savefig` saves it.
    """
    from sed.reporting.spectrograms import plot

    return plot(audio, events, sample_rate, start, stop, channel)
