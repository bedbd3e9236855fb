"""Stretches of time, and the arithmetic on them. NumPy only: tables are for the edges."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from sed.errors import UserError

if TYPE_CHECKING:
    import pandas as pd

EVERY_CLASS = ""  # The label of a range in which all classes were listened for.
TIME_TOLERANCE = 5e-7  # Seconds that the rounding of times explains, as in sed_scores_eval.
MAX_PAIRS = 100_000_000


@dataclass(frozen=True)
class Intervals:
    """Events or ranges, in seconds. `recording` and `label` are places in `recordings`, `classes`.

    Two sets meet only within a recording and class, and must number these alike.
    """

    recording: np.ndarray
    label: np.ndarray
    onset: np.ndarray
    offset: np.ndarray
    recordings: Sequence[Any]
    classes: Sequence[Any]
    score: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        table: "pd.DataFrame",
        recordings: Iterable[str] | None = None,
        classes: Iterable[str] | None = None,
    ) -> Self:
        """From an event table, without its rows of other recordings or classes.

        A row of `EVERY_CLASS` stands for each of the `classes`, unless it is one of them.
        """
        recording, names = _numbered(table["filename"], recordings)
        label, labels = _numbered(table["event_label"], classes)
        times = table["onset"].to_numpy(float), table["offset"].to_numpy(float)
        score = table["confidence"].to_numpy(float) if "confidence" in table else None
        rows = cls(recording, label, *times, names, labels, score)
        if (recording >= 0).all() and (label >= 0).all():
            return rows
        general = (label < 0) & (table["event_label"] == EVERY_CLASS).to_numpy()
        stops = np.where(general, len(labels), label + 1) * (recording >= 0)
        row, label = pairs_in_ranges(label.clip(0), stops)
        return replace(rows[row], label=label)

    def table(self) -> "pd.DataFrame":
        import pandas as pd  # Detection does without it.

        columns = {
            "filename": pd.Index(self.recordings, dtype=str)[self.recording],
            "onset": self.onset,
            "offset": self.offset,
            "event_label": pd.Index(self.classes, dtype=str)[self.label],
        }
        return pd.DataFrame(columns | ({} if self.score is None else {"confidence": self.score}))

    def __len__(self) -> int:
        return len(self.onset)

    def __getitem__(self, rows: np.ndarray) -> Self:
        numbers = self.recording[rows], self.label[rows], self.onset[rows], self.offset[rows]
        score = None if self.score is None else self.score[rows]
        return type(self)(*numbers, self.recordings, self.classes, score)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.recordings), len(self.classes)

    @property
    def length(self) -> np.ndarray:
        return self.offset - self.onset

    @property
    def edges(self) -> np.ndarray:
        return np.column_stack([self.onset, self.offset])

    @property
    def cell(self) -> np.ndarray:
        """One number for each pair of recording and class."""
        return self.recording * len(self.classes) + self.label

    def total(self, amounts: np.ndarray | None = None) -> np.ndarray:
        """The count of intervals, or the sum of their amounts: (recordings, classes)."""
        return np.bincount(self.cell, amounts, self.shape[0] * self.shape[1]).reshape(self.shape)

    def class_seconds(self) -> np.ndarray:
        return np.bincount(self.label, self.length, len(self.classes))

    def rows_by_class(self) -> list[np.ndarray]:
        return _rows_by(self.label, len(self.classes))

    def by_recording(self) -> dict[str, np.ndarray]:
        """(rows, 3) of onset, offset and class, or (rows, 4) with the score, where there is any."""
        scores = [] if self.score is None else [self.score]
        rows = np.column_stack([self.onset, self.offset, self.label, *scores])
        groups = zip(self.recordings, _rows_by(self.recording, len(self.recordings)), strict=True)
        return {name: rows[own] for name, own in groups if len(own)}

    def classless(self) -> Self:
        return replace(self, label=np.zeros_like(self.label), classes=[EVERY_CLASS])

    def clip(self, start: np.ndarray | float, stop: np.ndarray | float) -> Self:
        onset, offset = np.maximum(self.onset, start), np.minimum(self.offset, stop)
        return replace(self, onset=onset, offset=offset)

    def widened(self) -> Self:
        """With just enough length in each point for it to overlap something."""
        return replace(self, offset=np.maximum(self.offset, self.onset + 2 * TIME_TOLERANCE))

    def inside(self, durations: Mapping[str, float]) -> Self:
        """Cut at the recordings' ends, and without what has no length then."""
        ends = np.array([durations[name] for name in self.recordings], float)
        cut = self.clip(0, ends[self.recording])
        return cut[cut.offset > cut.onset]

    def merge(self, keep_points: bool = False) -> Self:
        """Join those that overlap or touch, under the best of their scores."""
        rows = self if keep_points else self[self.length > 0]
        order, first = touching(rows.cell, rows.onset, rows.offset)
        score = None if rows.score is None else np.maximum.reduceat(rows.score[order], first)
        offset = np.maximum.reduceat(rows.offset[order], first)
        return replace(rows[order[first]], offset=offset, score=score)

    def overlaps(self, other: "Intervals") -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The pairs that share time: rows of these, rows of the other, and the seconds shared."""
        order = np.lexsort((other.onset, other.cell))
        onsets = keyed(other.cell, other.onset)[order]
        reach = np.maximum.accumulate(keyed(other.cell, other.offset)[order])
        this, place = pairs_in_ranges(
            np.searchsorted(reach, keyed(self.cell, self.onset), side="right"),
            np.searchsorted(onsets, keyed(self.cell, self.offset)),
        )
        that = order[place]
        shared = np.minimum(self.offset[this], other.offset[that])
        shared -= np.maximum(self.onset[this], other.onset[that])
        real = shared > 0
        return this[real], that[real], shared[real]

    def meet(self, ranges: "Intervals") -> tuple[np.ndarray, np.ndarray]:
        """The rows of these and of the ranges that overlap. A point meets the range it lies in."""
        this, that, shared = self.widened().overlaps(ranges)
        return this[shared > TIME_TOLERANCE], that[shared > TIME_TOLERANCE]

    def intersect(self, ranges: "Intervals") -> Self:
        """The parts that lie in the ranges, which must not overlap each other."""
        this, that = self.meet(ranges)
        return self[this].clip(ranges.onset[that], ranges.offset[that])

    def subtract(self, holes: "Intervals") -> Self:
        """The parts that lie in none of the holes."""
        holes = holes.merge()
        cells = np.union1d(self.cell, holes.cell)
        # A gap runs from the start or from a hole's end, to the next hole or for ever.
        starts = np.sort(np.append(keyed(cells, -np.inf), keyed(holes.cell, holes.offset)))
        stops = np.sort(np.append(keyed(holes.cell, holes.onset), keyed(cells, np.inf)))
        recording, label = np.divmod(starts.real.astype(np.int64), len(self.classes))
        gaps = Intervals(recording, label, starts.imag, stops.imag, self.recordings, self.classes)
        return self.intersect(gaps)


def _numbered(cells: "pd.Series", names: Iterable[str] | None) -> tuple[np.ndarray, list[str]]:
    """Each cell's place among the names, or -1. By default they are those that occur, sorted."""
    codes, met = cells.factorize()
    names = sorted(met) if names is None else list(names)
    places = {name: place for place, name in enumerate(names)}
    return np.array([places.get(name, -1) for name in met.tolist()], np.int64)[codes], names


def _rows_by(numbers: np.ndarray, count: int) -> list[np.ndarray]:
    order = np.argsort(numbers, kind="stable")
    return np.split(order, np.searchsorted(numbers[order], np.arange(1, count)))[:count]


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


def keyed(group: np.ndarray, time: np.ndarray | float) -> np.ndarray:
    """Keys that sort by group, then by time. NumPy orders complex numbers so, with no rounding."""
    keys = np.empty(np.broadcast(group, time).shape, complex)
    keys.real, keys.imag = group, time  # `1j * time` would make NaN of an infinite time.
    return keys


def touching(
    group: np.ndarray, onset: np.ndarray, offset: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find the chains of intervals that share a group's number and overlap or touch.

    Returns the order that sorts the intervals by group and onset, and the places in that order at
    which a chain begins, as `np.maximum.reduceat` takes them.
    """
    order = np.lexsort((onset, group))
    reach = np.maximum.accumulate(keyed(group, offset)[order])
    begins = np.ones(len(order), bool)
    begins[1:] = keyed(group, onset)[order[1:]] > reach[:-1]
    return order, np.flatnonzero(begins)


def iou(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Intersection over union of (..., 2 or more) arrays that begin with onset and offset.

    The leading axes broadcast, so `iou(a[:, None], b)` sets each row of `a` against each of `b`.
    """
    shared = (np.minimum(a[..., 1], b[..., 1]) - np.maximum(a[..., 0], b[..., 0])).clip(0)
    union = (a[..., 1] - a[..., 0]) + (b[..., 1] - b[..., 0]) - shared
    return shared / union.clip(1e-9)


def means_between(
    values: np.ndarray, onsets: np.ndarray, offsets: np.ndarray, edges: np.ndarray
) -> np.ndarray:
    """The means, between neighbouring `edges`, of (intervals, channels) `values`, in float32.

    The intervals are in order and do not overlap. Outside them every value is 0.
    """
    if not len(values):
        return np.zeros((len(edges) - 1, values.shape[1]), np.float32)
    lengths = offsets - onsets
    areas = values * lengths[:, None]
    at = (np.searchsorted(onsets, edges, "right") - 1).clip(0)
    left = lengths[at] - (edges - onsets[at]).clip(0, lengths[at])
    integrals = areas.cumsum(0)[at] - values[at] * left[:, None]
    return (np.diff(integrals, axis=0) / np.diff(edges)[:, None]).astype(np.float32)


def runs_above(scores: np.ndarray, thresholds: float | np.ndarray, times: np.ndarray) -> np.ndarray:
    """The runs of (frames, classes) scores above one threshold, or one for each class.

    `times` has the (frames + 1,) edges of the frames. Returns (runs, 4): onset, offset, class and
    highest score, by class and then by onset.
    """
    frames, classes = scores.shape
    active = np.zeros((classes, frames + 2), bool)
    active[:, 1:-1] = (scores > thresholds).T
    labels, edges = np.divmod(np.flatnonzero(np.diff(active)), frames + 1)
    lengths = edges[1::2] - edges[::2]
    peaks = np.maximum.reduceat(scores.T[active[:, 1:-1]], np.cumsum(lengths) - lengths)
    return np.column_stack([times[edges[::2]], times[edges[1::2]], labels[::2], peaks])
