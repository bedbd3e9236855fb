"""Post-processing as the outputs arrive. Each event is given once, as soon as it has ended.

The events are those of `PostProcessing.apply` on the whole recording, and memory does not grow.
"""

from collections.abc import Sequence
from math import inf

import numpy as np

from sed.intervals import runs_above
from sed.runtime import boxes
from sed.runtime.outputs import LEAST_SCORE, OFFSET, ONSET, Outputs, passing
from sed.runtime.postprocessing import PostProcessing

# First frame, frame after the last, class and confidence.
Run = Sequence[float]


class Tracking:
    """What the recordings of one run share: the rules, sorted by their filters."""

    def __init__(self, rules: PostProcessing, frame_seconds: float) -> None:
        self.rules, self.frame_seconds = list(rules.by_class.values()), frame_seconds
        self.thresholds = rules.thresholds
        sizes = np.array([rule.size(frame_seconds) for rule in self.rules])
        smoothed = np.array([rule.filter == "median" for rule in self.rules], bool)
        self.medians, self.boxes = np.flatnonzero(smoothed), np.flatnonzero(~smoothed)
        self.sizes, self.halves = sizes[smoothed], np.maximum(1, sizes[~smoothed] // 2)
        self.median_reach = int(self.sizes.max(initial=0)) // 2
        self.box_reach = int(self.halves.max(initial=0))
        self.lag = max(self.median_reach, self.box_reach)
        """The frames that must follow an event's end before the filters can tell of it."""


class EventTracker:
    """One recording's pieces to its events, as proposals (events, 4) in seconds."""

    def __init__(self, tracking: Tracking) -> None:
        self.tracking = tracking
        self.filters: list[tuple[np.ndarray, _MedianRuns | _BoxRuns]] = []
        if len(tracking.medians):
            self.filters.append((tracking.medians, _MedianRuns(tracking)))
        if len(tracking.boxes):
            self.filters.append((tracking.boxes, _BoxRuns(tracking)))

    def push(self, piece: Outputs, last: bool) -> np.ndarray:
        if piece.frames is None:
            assert piece.proposals is not None
            return passing(piece.proposals, self.tracking.thresholds)
        runs = [run for at, one in self.filters for run in one.push(piece.frames[:, at], last)]
        events = np.array(runs, float).reshape(-1, 4)
        events[:, ONSET : OFFSET + 1] *= self.tracking.frame_seconds
        return events


class _MedianRuns:
    def __init__(self, tracking: Tracking) -> None:
        self.tracking, self.thresholds = tracking, tracking.thresholds[tracking.medians]
        self.held = np.zeros((0, len(tracking.medians)), np.float32)
        self.count = self.done = 0
        self.open: dict[int, tuple[float, float]] = {}  # A column's onset and peak so far.

    def push(self, frames: np.ndarray, last: bool) -> list[Run]:
        reach, self.count = self.tracking.median_reach, self.count + len(frames)
        self.held = np.concatenate([self.held[max(0, len(self.held) - 2 * reach) :], frames])
        first, stop = self.done, self.count if last else self.count - reach
        if stop <= first and not last:
            return []
        self.done, before, self.open, ended = stop, self.open, {}, []
        for onset, offset, column, peak in self._runs(first, stop):
            if onset == first and column in before:
                onset, earlier_peak = before.pop(column)
                peak = max(peak, earlier_peak)
            if offset == stop and not last:
                self.open[column] = onset, peak
            else:
                ended.append((onset, offset, column, peak))
        ended += [(onset, first, column, peak) for column, (onset, peak) in before.items()]
        labels = self.tracking.medians
        return [(onset, offset, labels[column], peak) for onset, offset, column, peak in ended]

    def _runs(self, first: int, stop: int) -> list[tuple[float, float, int, float]]:
        # A median passes only where a score does, and most classes are silent most of the time.
        columns = np.flatnonzero((self.held > self.thresholds).any(axis=0))
        if not len(columns) or stop == first:
            return []
        sizes, instants = self.tracking.sizes[columns], np.arange(first, stop + 1)
        smooth = np.empty((stop - first, len(columns)), self.held.dtype)
        for size in set(sizes.tolist()):
            around = (instants[:-1, None] + np.arange(size) - size // 2) % (2 * self.count)
            mirrored = np.minimum(around, 2 * self.count - 1 - around)  # At the recording's ends.
            scores = self.held.T[columns[sizes == size]][:, mirrored - self.count + len(self.held)]
            smooth[:, sizes == size] = np.sort(scores)[..., size // 2].T
        runs = runs_above(smooth, self.thresholds[columns], instants).tolist()
        return [(onset, offset, columns[int(n)], peak) for onset, offset, n, peak in runs]


class _BoxRuns:
    def __init__(self, tracking: Tracking) -> None:
        self.tracking, self.states = tracking, [boxes.START] * len(tracking.boxes)
        # Row n has the score of the frame before an instant, and the sum of all before it.
        self.scores = self.sums = np.zeros((1, len(tracking.boxes)))
        self.next = 0  # The row of the first instant that is yet to be looked at.

    def push(self, frames: np.ndarray, last: bool) -> list[Run]:
        tracking = self.tracking
        added = np.concatenate([self.sums[-1:], frames]).cumsum(axis=0)[1:]
        scores, sums = np.concatenate([self.scores, frames]), np.concatenate([self.sums, added])
        stop = len(sums) if last else max(self.next, len(sums) - tracking.box_reach)
        changes = boxes.changes_at(np.arange(self.next, stop), sums, tracking.halves)
        columns = zip(changes.T.tolist(), scores[self.next : stop].T.tolist(), strict=True)
        spent, end = max(0, stop - tracking.box_reach), [inf] if last else []
        self.scores, self.sums, self.next = scores[spent:], sums[spent:], stop - spent
        runs: list[Run] = []
        for n, (change, score) in enumerate(columns):
            rule = tracking.rules[label := tracking.boxes[n]]
            self.states[n], found = boxes.advance(
                self.states[n], change + end, score + end, rule.depth, rule.relative
            )
            for first, after, mean in found:  # Rounded as the flat runs of whole recordings are.
                if (
                    mean >= LEAST_SCORE
                    and (kept := float(frames.dtype.type(mean))) > rule.threshold
                ):
                    runs.append((first, after, label, kept))
        return runs
