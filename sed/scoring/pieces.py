"""Recordings that are annotated only in part, cut into the pieces that are known.

Scoring takes each piece for a recording of its own. Classes that were listened for over the same
stretch share a piece, and a class with other ranges has other pieces.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sed.formats.scores import FrameScores
from sed.scoring.settings import TIME_TOLERANCE
from sed.scoring.spans import Spans, overlaps

THE_END = 1e15  # Seconds. Infinity cannot be part of a sorting key.
END_SLACK = 0.002  # Seconds. A range that ends so near its recording's end was rounded.


def shifted(times: np.ndarray, starts: np.ndarray | float) -> np.ndarray:
    """Rounded, so that a whole second after a start is whole."""
    return np.where(starts == 0, times, (times - starts).round(9))


@dataclass(frozen=True)
class Pieces:
    """Sorted by recording and time. A piece that lasts to its recording's end stops at THE_END."""

    recording: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    ranges: Spans  # Each class's, merged.
    piece: np.ndarray  # Of each of `ranges`.

    @classmethod
    def of(cls, ranges: Spans, seconds: np.ndarray) -> Self:
        """From each class's disjoint ranges. `seconds` are the recordings', or 0 where unknown."""
        ends = np.where(seconds > 0, seconds - END_SLACK, THE_END)[ranges.recording]
        ranges = replace(ranges, offset=np.where(ranges.offset < ends, ranges.offset, THE_END))
        ranges = ranges[ranges.onset < np.minimum(ends, ranges.offset)]
        ranges = ranges[np.lexsort((ranges.offset, ranges.onset, ranges.recording))]
        places = np.column_stack([ranges.recording, ranges.edges])
        new = np.append(True, (places[1:] != places[:-1]).any(axis=1))[: len(places)]
        firsts = ranges[new]
        return cls(firsts.recording, firsts.onset, firsts.offset, ranges, new.cumsum() - 1)

    def __len__(self) -> int:
        return len(self.start)

    def are_whole(self) -> bool:
        return not self.start.any() and bool((self.stop == THE_END).all())

    def known(self) -> np.ndarray:
        """The classes that each piece is for: (pieces, C)."""
        known = np.zeros((len(self), self.ranges.shape[1]), bool)
        known[self.piece, self.ranges.label] = True
        return known

    def cut(self, events: Spans) -> tuple[Spans, np.ndarray]:
        """What is known of the events, in their order, and the row that each part comes from."""
        row, within = _meetings(events, self.ranges)
        return self._placed(events[row], self.piece[within]), row

    def around(self, events: Spans) -> Spans:
        """What is known of the events, in every piece that they reach, whatever its classes."""
        row, within = _meetings(events, self.ranges)
        events = _clipped(events[row], self.ranges.onset[within], self.ranges.offset[within])
        shape = self.ranges.shape[0], 1
        pieces = Spans(self.recording, np.zeros_like(self.recording), self.start, self.stop, shape)
        row, piece = _meetings(events.classless(), pieces)
        return self._placed(events[row], piece)

    def cut_scores(self, piece: int, table: FrameScores) -> FrameScores:
        """The frames that reach into the piece, of every class."""
        start, stop = self.start[piece], self.stop[piece]
        first = np.searchsorted(table.times[1:], start + TIME_TOLERANCE, side="right")
        last = max(first, np.searchsorted(table.times[:-1], stop - TIME_TOLERANCE))
        times = shifted(table.times[first : last + 1].clip(start, stop), start)
        return FrameScores(times, table.values[first:last])

    def _placed(self, events: Spans, piece: np.ndarray) -> Spans:
        start = self.start[piece]
        events = _clipped(events, start, self.stop[piece])
        times = shifted(events.onset, start), shifted(events.offset, start)
        return Spans(piece, events.label, *times, (len(self), events.shape[1]))


def _clipped(events: Spans, start: np.ndarray, stop: np.ndarray) -> Spans:
    return replace(
        events, onset=np.maximum(events.onset, start), offset=np.minimum(events.offset, stop)
    )


def _meetings(events: Spans, ranges: Spans) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the events and ranges that meet. An event of no length meets where it lies."""
    wide = replace(events, offset=np.maximum(events.offset, events.onset + 2 * TIME_TOLERANCE))
    event, within, shared = overlaps(wide, ranges)
    return event[shared > TIME_TOLERANCE], within[shared > TIME_TOLERANCE]
