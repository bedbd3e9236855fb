"""The truth that a system is scored against."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from sed.errors import UserError
from sed.events import likely_events
from sed.formats.scores import FrameScores
from sed.intervals import EVERY_CLASS, TIME_TOLERANCE, Intervals
from sed.scoring.bootstrap import Support

THE_END = 1e15  # Seconds. Infinity cannot be part of a sorting key.
END_SLACK = 0.002  # Seconds. A range that ends so near its recording's end was rounded.
MAX_CELLS = 50_000_000


def shifted(times: np.ndarray, starts: np.ndarray | float) -> np.ndarray:
    """Rounded, so that a whole second after a start is whole."""
    return np.where(starts == 0, times, (times - starts).round(9))


@dataclass(frozen=True)
class Regions:
    """The scored regions of recordings that are annotated only in part, by recording and time.

    Each counts as a recording of its own. Classes that were listened for over the same stretch
    share a region. One that lasts to its recording's end stops at `THE_END`.
    """

    recording: np.ndarray
    start: np.ndarray
    stop: np.ndarray
    ranges: Intervals  # Each class's, merged.
    region: np.ndarray  # Of each of `ranges`.

    @classmethod
    def of(cls, ranges: Intervals, seconds: np.ndarray) -> Self:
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
        """The classes that each region is for: (regions, C)."""
        known = np.zeros((len(self), self.ranges.shape[1]), bool)
        known[self.region, self.ranges.label] = True
        return known

    def cut(self, events: Intervals) -> tuple[Intervals, np.ndarray]:
        """What is known of the events, in their order, and the row that each part comes from."""
        row, within = events.meet(self.ranges)
        return self._placed(events[row], self.region[within]), row

    def around(self, events: Intervals) -> Intervals:
        """What is known of the events, in every region that they reach, whatever its classes."""
        row, within = events.meet(self.ranges)
        events = events[row].clip(self.ranges.onset[within], self.ranges.offset[within])
        first = np.searchsorted(self.region, np.arange(len(self)))
        row, region = events.classless().meet(self.ranges[first].classless())
        return self._placed(events[row], region)

    def cut_scores(self, region: int, table: FrameScores) -> FrameScores:
        """The frames that reach into the region, of every class."""
        start, stop = self.start[region], self.stop[region]
        first = np.searchsorted(table.times[1:], start + TIME_TOLERANCE, side="right")
        last = max(first, np.searchsorted(table.times[:-1], stop - TIME_TOLERANCE))
        times = shifted(table.times[first : last + 1].clip(start, stop), start)
        return FrameScores(times, table.values[first:last])

    def _placed(self, events: Intervals, region: np.ndarray) -> Intervals:
        start = self.start[region]
        events = events.clip(start, self.stop[region])
        times = shifted(events.onset, start), shifted(events.offset, start)
        return Intervals(region, events.label, *times, range(len(self)), events.classes)


def positions(names: pd.Series, known: pd.Index, kind: str) -> np.ndarray:
    found = known.get_indexer(names)
    if (found < 0).any():
        stranger = names.iloc[found.argmin()]
        raise UserError(f"the reference has no {kind} {stranger!r}: add it, or drop its events")
    return found.astype(np.int64)


def check_size(rows: int, noun: str, classes: int) -> None:
    if rows * classes > MAX_CELLS:
        raise UserError(
            f"{rows} {noun} × {classes} classes is over the limit of "
            f"{MAX_CELLS:,}: check the column of labels, or score fewer at once"
        )


class Reference:
    """Labelled events. `durations` lists every recording, those without events too.

    Events with a `confidence` are soft labels. `annotated` has the ranges that were listened to.
    With it, the audio is scored as if cut into those `regions`; without it, each
    recording is one region.

    Per-recording results follow `recordings`, which has those with a region, sorted. Per-class
    results follow `classes`. `spans`, `seconds` and `known` number the regions, and `source`
    gives each region's recording.
    """

    def __init__(
        self,
        events: pd.DataFrame,
        durations: Mapping[str, float],
        classes: Sequence[str],
        annotated: pd.DataFrame | None = None,
    ) -> None:
        if not durations or not len(classes):
            raise UserError("the reference needs at least one recording and one class")
        check_size(len(durations), "recordings", len(classes))
        self.events = likely_events(events)
        self.durations = dict(durations)
        self.classes = list(classes)
        self.annotated = annotated
        self.recordings = sorted(durations)
        self.seconds = np.array([durations[name] for name in self.recordings], float)
        self.source = np.arange(len(durations))
        self.known = np.broadcast_to(True, (len(durations), len(classes)))
        self.regions: Regions | None = None
        self._recording_index = pd.Index(self.recordings)
        self._class_index = pd.Index(self.classes)
        if annotated is not None:
            self._cut_to(annotated)
        self.spans = self.encode(self.events)

    def _cut_to(self, annotated: pd.DataFrame) -> None:
        positions(annotated["filename"], self._recording_index, "recording")
        ranges = Intervals.of(annotated, self.recordings, self.classes).merge()
        self.regions = regions = Regions.of(ranges, self.seconds)
        if not len(regions):
            raise UserError("no range is annotated for any of the classes, so nothing is known")
        check_size(len(regions), "annotated ranges", len(self.classes))
        self.known = regions.known()
        stops = np.minimum(regions.stop, self.seconds[regions.recording])
        self.seconds = shifted(stops, regions.start).clip(0)
        kept, self.source = np.unique(regions.recording, return_inverse=True)
        self.recordings = [self.recordings[number] for number in kept]

    def _numbered(self, events: pd.DataFrame) -> Intervals:
        """In whole recordings."""
        return Intervals(
            positions(events["filename"], self._recording_index, "recording"),
            positions(events["event_label"], self._class_index, "class"),
            events["onset"].to_numpy(float),
            events["offset"].to_numpy(float),
            self._recording_index,
            self.classes,
        )

    def encode(self, events: pd.DataFrame) -> Intervals:
        return self.encode_rows(events)[0]

    def encode_rows(self, events: pd.DataFrame) -> tuple[Intervals, np.ndarray]:
        """What lies in the regions, in the table's order, and the row that each part comes from."""
        spans = self._numbered(events)
        return (spans, np.arange(len(spans))) if self.regions is None else self.regions.cut(spans)

    def within(self, events: pd.DataFrame) -> pd.DataFrame:
        """A row for each of `encode(events)`, with its times in its recording."""
        if self.regions is None:
            return events
        spans, rows = self.encode_rows(events)
        start = self.regions.start[spans.recording]
        return events.iloc[rows].assign(onset=start + spans.onset, offset=start + spans.offset)

    def by_recording(self, amounts: np.ndarray) -> np.ndarray:
        """From (regions, ...) to their sums, (recordings, ...)."""
        if len(self.source) == len(self.recordings):
            return amounts
        firsts = np.searchsorted(self.source, np.arange(len(self.recordings)))
        return np.add.reduceat(amounts, firsts, dtype=np.result_type(amounts, np.int64))

    def class_totals(self, amounts: np.ndarray) -> np.ndarray:
        """From (..., regions) to the sum over those in which each class is known: (..., C)."""
        if self.regions is None:
            return amounts.sum(axis=-1, keepdims=True).repeat(len(self.classes), axis=-1)
        return amounts @ self.known.astype(float)

    @cached_property
    def class_seconds(self) -> np.ndarray:
        """For how long each class is known: (C,)."""
        return self.class_totals(self.seconds)

    @cached_property
    def merged(self) -> Intervals:
        """Without same-class overlaps, as the intersection criteria need."""
        return self.spans.merge()

    @cached_property
    def sounding(self) -> Intervals:
        """`merged`, and in each region what is known there of classes that it is not for."""
        if self.regions is None:
            return self.merged
        return self.regions.around(self._numbered(self.events)).merge()

    @cached_property
    def support(self) -> Support:
        return Support.of(self.by_recording(self.spans.total()))

    @cached_property
    def spot_checks(self) -> np.ndarray:
        """Which of `regions.ranges` are just one event, as an accepted detection is.

        Nothing is known on either side of it, so a detector that is always on finds it exactly.
        """
        if self.regions is None or self.annotated is None:
            return np.zeros(0, bool)
        ranges, events = self.regions.ranges, self._numbered(self.events).merge()
        ends = np.array([self.durations[name] or np.inf for name in self._recording_index])
        event, within, _ = events.overlaps(ranges)
        edges = (
            np.minimum(s.edges, ends[s.recording, None]) for s in (events[event], ranges[within])
        )
        same = (np.abs(np.subtract(*edges)) <= END_SLACK).all(axis=1)
        general = self.annotated.loc[self.annotated["event_label"] == EVERY_CLASS, "filename"]
        listened = self._recording_index.isin(general)[ranges.recording] & (ranges.onset == 0)
        listened &= ranges.offset >= ends[ranges.recording]
        return np.isin(np.arange(len(ranges)), within[same]) & ~listened

    def without_spot_checks(self) -> "Reference | None":
        """What can show the cost of a low threshold. None if nothing is left."""
        if self.regions is None or not self.spot_checks.any():
            return self
        ranges = self.regions.ranges[~self.spot_checks]
        if not len(ranges):
            return None
        rest = Reference(self.events, self.durations, self.classes, ranges.table())
        rest.spot_checks = np.zeros(len(ranges), bool)
        return rest
