"""Recipes for sound event detection."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from collections.abc import Iterable

    from sed.runtime.detector import Detector

__version__ = "0.2.0"


def load(
    model_dir: str | PathLike[str],
    device: str | None = None,
    *,
    trust_code: bool = False,
    backend: str = "auto",
    classes: Iterable[str] | None = None,
    **sampling: int,
) -> Detector:
    """Open an exported model, on the GPU if there is one and `device` names no other.

    `model_dir` may be the name of a ready-made model. `classes` keeps only those that it names.

    On a CPU, ONNX Runtime runs the model's graph, if it has one. `backend` may insist on "onnx" or
    "torch". A DiffSED model also takes `decode_queries`, `sampling_steps` and `noise_draws`, which
    need torch. So do parts of a user's own without a graph, and `trust_code` to import their code.
    """
    from sed.loading import load_detector  # Imported late, to keep `import sed` quick.

    return load_detector(model_dir, device, trust_code, backend, classes, **sampling)
