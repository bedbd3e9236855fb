"""Events as arrays, and the interval arithmetic that the metrics share."""

from dataclasses import dataclass, replace

import numpy as np

from sed.errors import UserError
from sed.intervals import keyed, touching

MAX_PAIRS = 100_000_000


def pairs_in_ranges(first: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every (i, j) with first[i] <= j < stop[i]."""
    sizes = np.maximum(stop - first, 0)
    if sizes.sum() > MAX_PAIRS:
        raise UserError(
            f"the events form over {MAX_PAIRS:,} overlapping pairs, which is the limit: "
            "drop repeated events, or keep fewer candidates"
        )
    owner = np.repeat(np.arange(len(sizes)), sizes)
    return owner, np.arange(sizes.sum()) + (first - np.cumsum(sizes) + sizes)[owner]


@dataclass(frozen=True)
class Spans:
    """Events whose recording and class are numbers. `shape` is (recordings, classes)."""

    recording: np.ndarray
    label: np.ndarray
    onset: np.ndarray
    offset: np.ndarray
    shape: tuple[int, int]

    def __len__(self) -> int:
        return len(self.onset)

    def __getitem__(self, rows: np.ndarray) -> "Spans":
        columns = self.recording, self.label, self.onset, self.offset
        recording, label, onset, offset = (column[rows] for column in columns)
        return Spans(recording, label, onset, offset, self.shape)

    @property
    def length(self) -> np.ndarray:
        return self.offset - self.onset

    @property
    def edges(self) -> np.ndarray:
        return np.column_stack([self.onset, self.offset])

    @property
    def cell(self) -> np.ndarray:
        """One number for each pair of recording and class."""
        return self.recording * self.shape[1] + self.label

    def total(self, amounts: np.ndarray | None = None) -> np.ndarray:
        """The count of events, or the sum of their amounts: (recordings, classes)."""
        return np.bincount(self.cell, amounts, self.shape[0] * self.shape[1]).reshape(self.shape)

    def rows_by_class(self) -> list[np.ndarray]:
        order = np.argsort(self.label, kind="stable")
        return np.split(order, np.searchsorted(self.label[order], np.arange(1, self.shape[1])))

    def classless(self) -> "Spans":
        return replace(self, label=np.zeros_like(self.label), shape=(self.shape[0], 1))

    def merged(self) -> "Spans":
        """Join same-class events that overlap or touch; drop those of no length."""
        spans = self[self.length > 0]
        order, first = touching(spans.cell, spans.onset, spans.offset)
        return replace(spans[order[first]], offset=np.maximum.reduceat(spans.offset[order], first))


def overlaps(these: Spans, those: Spans) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The same-class pairs that share time: rows of `these`, rows of `those`, seconds shared."""
    order = np.lexsort((those.onset, those.cell))
    onsets = keyed(those.cell, those.onset)[order]
    reach = np.maximum.accumulate(keyed(those.cell, those.offset)[order])
    this, place = pairs_in_ranges(
        np.searchsorted(reach, keyed(these.cell, these.onset), side="right"),
        np.searchsorted(onsets, keyed(these.cell, these.offset)),
    )
    that = order[place]
    shared = np.minimum(these.offset[this], those.offset[that])
    shared -= np.maximum(these.onset[this], those.onset[that])
    real = shared > 0
    return this[real], that[real], shared[real]
