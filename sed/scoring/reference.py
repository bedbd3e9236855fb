"""The truth that a system is scored against."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from sed.errors import UserError
from sed.scoring.spans import Spans
from sed.scoring.uncertainty import Support

MAX_CELLS = 50_000_000


def positions(names: pd.Series, known: pd.Index, kind: str) -> np.ndarray:
    found = known.get_indexer(names)
    if (found < 0).any():
        stranger = names.iloc[found.argmin()]
        raise UserError(f"the reference has no {kind} {stranger!r}: add it, or drop its events")
    return found.astype(np.int64)


class Reference:
    """Labelled events. `durations` lists every recording, those without events too.

    Per-recording results follow `recordings`, which is sorted; per-class results follow `classes`.
    """

    def __init__(
        self, events: pd.DataFrame, durations: Mapping[str, float], classes: Sequence[str]
    ) -> None:
        if not durations or not len(classes):
            raise UserError("the reference needs at least one recording and one class")
        if len(durations) * len(classes) > MAX_CELLS:
            raise UserError(
                f"{len(durations)} recordings × {len(classes)} classes is over the limit of "
                f"{MAX_CELLS:,}: check the column of labels, or score fewer at once"
            )
        self.events = events
        self.durations = dict(durations)
        self.classes = list(classes)
        self.recordings = sorted(durations)
        self.seconds = np.array([durations[name] for name in self.recordings], float)
        self._recording_index = pd.Index(self.recordings)
        self._class_index = pd.Index(self.classes)
        self.spans = self.encode(events)

    def encode(self, events: pd.DataFrame) -> Spans:
        return Spans(
            positions(events["filename"], self._recording_index, "recording"),
            positions(events["event_label"], self._class_index, "class"),
            events["onset"].to_numpy(float),
            events["offset"].to_numpy(float),
            (len(self.recordings), len(self.classes)),
        )

    @cached_property
    def merged(self) -> Spans:
        """Without same-class overlaps, as the intersection criteria need."""
        return self.spans.merged()

    @cached_property
    def support(self) -> Support:
        return Support.of(self.spans.total())
