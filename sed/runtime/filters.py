"""The filters of frame scores. Each takes a recording in any pieces, or whole in one push.

With `compiled` they run on SciPy and Numba, which are quicker on whole sets and slow to import.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from math import inf
from typing import Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from sed.config.parts import Part
from sed.errors import UserError
from sed.runtime.outputs import LEAST_SCORE

LONGEST_SORTED = 32  # Frames. Sorting each window of a longer median takes too long.
START = (-1, 0, -1, 0, -1, 0, -1, 0, -1, 0, -inf, 0, 0, 0, 0, inf, inf)  # `_advance` names these.


class Filter(Part):
    """The base of a user's own post-processing. An event is a run of scores over a threshold."""

    kind = "filter"
    grid: ClassVar[Mapping[str, Sequence[Any]]] = {}
    """Values of its options, whose combinations stage 5 tries for each class."""

    def __init__(self, options: Mapping[str, Any], frame_seconds: float) -> None:
        self.options, self.frame_seconds = self.Options.of(options), frame_seconds

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        """From one class's scores in a whole recording, (frames,), to as many from 0 to 1."""
        raise NotImplementedError


class WholeRecording:
    """Runs a `Filter` once the last piece has come."""

    reach = 0

    def __init__(self, part: Filter) -> None:
        self.part, self.done, self.held = part, 0, list[np.ndarray]()

    def push(self, frames: np.ndarray, last: bool, floors: np.ndarray | None = None) -> np.ndarray:
        self.held.append(frames)
        if not last:
            return frames[:0]
        scores = np.concatenate(self.held)
        self.done = len(scores)
        for column in scores.T:
            filtered = np.asarray(self.part(column.copy()))
            if filtered.shape != column.shape or not ((filtered >= 0) & (filtered <= 1)).all():
                name = type(self.part).__name__
                raise UserError(f"{name} must return a score from 0 to 1 for each frame")
            column[:] = filtered
        return scores


class Median:
    """The median of `size` frames, mirrored at the recording's ends."""

    def __init__(self, size: int, compiled: bool = False) -> None:
        self.size, self.reach, self.compiled = size, size // 2, compiled
        self.held: np.ndarray | None = None
        self.done = 0
        """The frames that it has given."""

    def push(self, frames: np.ndarray, last: bool, floors: np.ndarray | None = None) -> np.ndarray:
        """(frames, columns), `reach` frames late. Columns that stay under `floors` come as 0."""
        held = frames if self.held is None else np.concatenate([self.held, frames])
        if not (self.done or last or len(held) > self.reach):
            self.held = held
            return held[:0]
        if self.reach and (last or not self.done):
            ends = 0 if self.done else self.reach, self.reach * last
            held = np.pad(held, (ends, (0, 0)), "symmetric")
        count = len(held) - 2 * self.reach
        self.held, self.done = held[count:], self.done + count
        if not (self.reach and count):
            return held[:count]
        if floors is None:
            return self._medians(held, count)
        smooth = np.zeros_like(held[:count])
        if len(columns := np.flatnonzero((held > floors).any(axis=0))):
            smooth[:, columns] = self._medians(held[:, columns], count)
        return smooth

    def _medians(self, padded: np.ndarray, count: int) -> np.ndarray:
        if not self.compiled and self.size <= LONGEST_SORTED:
            return np.sort(sliding_window_view(padded.T, self.size, 1))[:, :count, self.reach].T
        from scipy.ndimage import median_filter

        # End to end, the columns take SciPy's quick path for one dimension.
        smooth = median_filter(padded.T.ravel(), self.size).reshape(-1, len(padded))
        return smooth[:, self.reach :][:, :count].T


class Boxes:
    """Change-point sound event bounding boxes, cSEBB (Ebbers et al. 2024, arXiv:2406.04212).

    A box opens at a peak, and closes at a trough, of the change in a column's scores over `half`
    frames. Neighbours merge where the gap's lowest score is within `depth` of both their highest:
    as a difference, or if `relative` as a ratio. `settings` has those three for each column.
    """

    def __init__(self, settings: np.ndarray, compiled: bool = False) -> None:
        half, self.depth, self.relative = settings.T.copy()
        self.half, self.compiled = half.astype(int), compiled
        self.reach, self.states = int(half.max()), np.tile(START, (len(half), 1))
        # Row n has the score of the frame before an instant, and the sum of all before it.
        self.scores = self.sums = np.zeros((1, len(half)))
        self.next = 0  # The row of the first instant that is yet to be looked at.

    def push(self, frames: np.ndarray, last: bool) -> np.ndarray:
        """The boxes that can grow no more: first frame, frame after the last, column and mean."""
        scores, sums = (np.concatenate([held, frames]) for held in (self.scores, self.sums))
        (new := sums[len(self.sums) - 1 :]).cumsum(axis=0, out=new)
        stop = len(sums) if last else max(self.next, len(sums) - self.reach)
        here, columns = np.arange(self.next, stop), len(self.half)
        given = np.full((2, columns, len(here) + last), inf)  # Infinity ends the recording.
        for half in set(self.half.tolist()):
            later, earlier = (sums.take(here + shift, 0, mode="clip") for shift in (half, -half))
            changes = (later - 2 * sums[self.next : stop] + earlier).round(9)
            np.copyto(given[0, :, : len(here)], changes.T, where=self.half[:, None] == half)
        given[1, :, : len(here)] = scores[self.next : stop].T
        spent = max(0, stop - self.reach)
        self.scores, self.sums, self.next = scores[spent:], sums[spent:], stop - spent
        boxes = np.empty((columns * (len(here) // 2 + 3), 4))
        arrays = self.states, *given, self.depth, self.relative
        if self.compiled:
            boxes = boxes[: _compiled_advance()(*arrays, boxes)]
        else:
            lists = [array.tolist() for array in arrays]
            boxes, self.states = boxes[: _advance(*[*lists, boxes])], np.array(lists[0])
        boxes = boxes.compress(boxes[:, 3] >= LEAST_SCORE, 0)
        boxes[:, 3] = boxes[:, 3].astype(frames.dtype)
        return boxes

    def unfinished(self) -> tuple[np.ndarray, np.ndarray]:
        """The boxes that may yet grow, as they stand; and where each column's next one can begin.

        An open box has its mean so far, or that of its latest frames if it is swelling. Rows of
        score 0 stand for no box.
        """
        now, _, _, _, onset, onset_sum, first, first_sum, stop, stop_sum, *_ = self.states.T
        peak, high, _, low, _ = self.states.T[-5:]
        # Frames that lie further ahead than the column's own filter reaches may be the next box's.
        here, columns = max(0, self.next - 1), np.arange(len(now))
        ahead = np.minimum(self.half + 1, len(self.sums) - 1 - here)
        sums = self.sums[here + ahead, columns]
        latest = (sums - self.sums[here]) / ahead.clip(1)
        highest = np.max([peak, high, latest], axis=0)
        shallow = np.where(self.relative, highest < self.depth * low, highest - low < self.depth)
        merges = (first >= 0) & (onset >= 0) & shallow
        begin, begin_sum = np.where(merges, [first, first_sum], [onset, onset_sum])
        held = (stop_sum - first_sum) / (stop - first).clip(1) * (first >= 0)
        so_far = (sums - begin_sum) / (now + ahead - begin).clip(1)
        opened = np.maximum(so_far, latest) * (onset >= 0)
        boxes = np.hstack([[first, stop, columns, held], [begin, now, columns, opened]]).T
        return boxes, np.asarray(np.where(onset < 0, now, onset))


def _advance(
    states: Any, changes: Any, scores: Any, depths: Any, relatives: Any, boxes: Any
) -> int:
    """Take each column through some instants, given the change at each and the score before it.

    Returns the number of `boxes` that it filled in. Numba can compile it as it stands.
    """

    def found(column: int, first: float, stop: float, total: float, count: int) -> int:
        boxes[count, 0], boxes[count, 1] = first, stop
        boxes[count, 2], boxes[count, 3] = column, total / (stop - first)
        return count + 1

    count = 0
    for column in range(len(states)):
        state, depth, relative = states[column], depths[column], relatives[column]
        # Instants, each with the sum of the scores before it; -1 is none. `onset` is of the open
        # box; `first`, `stop` and `peak` are of the one before. The change has stayed at `level`
        # since `flat`. `high` is the highest score since the onset, and `low` the lowest in the
        # gap; `flat_high` and `flat_low` are for a box that closes at `flat`.
        now, total, flat, flat_sum, onset, onset_sum, first, first_sum, stop, stop_sum = state[:10]
        level, rose, peak, high, flat_high, low, flat_low = state[10:]
        ended = False
        for change, score in zip(changes[column], scores[column]):  # noqa: B905 (not in Numba)
            if rose and change < level and onset < 0:  # A short event's flat extremes touch it.
                onset, onset_sum, high = now, total, -inf
            elif not rose and change > level and 0 <= onset < flat:
                highest = max(peak, flat_high)
                shallow = highest < depth * low if relative else highest - low < depth
                if first >= 0 and not shallow:
                    count, first = found(column, first, stop, stop_sum - first_sum, count), -1
                if first < 0:
                    first, first_sum = onset, onset_sum
                stop, stop_sum, peak, low, onset = flat, flat_sum, flat_high, flat_low, -1
            if change == inf:
                ended = True
                break
            now, total = now + 1, total + score
            if score > high:
                high = score
            if score < low and onset < 0:
                low = score
            if change != level:
                flat, flat_sum, flat_high, flat_low = now, total, high, inf
                rose, level = 1.0 if change > level else 0.0, change
            elif score < flat_low:
                flat_low = score
        shallow = peak < depth * low if relative else peak - low < depth
        if first >= 0 and (ended or not shallow):
            count, first = found(column, first, stop, stop_sum - first_sum, count), -1
        if ended and 0 <= onset < now:
            count = found(column, onset, now, total - onset_sum, count)
        instants = now, total, flat, flat_sum, onset, onset_sum, first, first_sum, stop, stop_sum
        for n, value in enumerate((*instants, level, rose, peak, high, flat_high, low, flat_low)):
            state[n] = value  # Numba takes seconds longer to compile the assignment of a whole row.
    return count


@cache
def _compiled_advance() -> Callable[..., int]:
    from sed.scoring.compiling import njit

    return njit(cache=True)(_advance)
