"""Recipes for sound event detection."""

from __future__ import annotations

from os import PathLike
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sed.runtime.detector import Detector

__version__ = "0.2.0"


def load(
    model_dir: str | PathLike[str],
    device: str | None = None,
    *,
    trust_code: bool = False,
    **sampling: int,
) -> Detector:
    """Open an exported model, on the GPU if there is one and `device` names no other.

    A DiffSED model also takes `decode_queries`, `sampling_steps` and `noise_draws`. A model with
    parts of a user's own is refused unless `trust_code` allows their code to be imported.
    """
    from sed.loading import load_detector  # Imported late, to keep `import sed` quick.

    return load_detector(model_dir, device, trust_code, **sampling)
