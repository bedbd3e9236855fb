"""The base of a user's own metric, which selects checkpoints and tunes post-processing."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from sed.config.parts import Part
from sed.errors import UserError
from sed.formats.scores import FrameScores
from sed.scoring.reference import Reference


class Metric(Part):
    kind = "metric"
    higher_is_better = True
    reads_events = True
    """If not, thresholds cannot move it, and it does not choose them."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self.options = self.Options.of(options)

    def __call__(
        self, reference: Reference, events: pd.DataFrame, scores: Mapping[str, FrameScores]
    ) -> ArrayLike:
        """A figure for each of `reference.classes`, NaN where it has none; or one for them all."""
        raise NotImplementedError

    def by_class(
        self, reference: Reference, events: pd.DataFrame, scores: Mapping[str, FrameScores]
    ) -> np.ndarray:
        figures, count = np.asarray(self(reference, events, scores), float), len(reference.classes)
        if figures.shape not in ((), (count,)) or not np.isfinite(figures).any():
            raise UserError(
                f"{type(self).__name__} must give a finite number, or {count}: one for each class"
            )
        return np.broadcast_to(figures, count)
