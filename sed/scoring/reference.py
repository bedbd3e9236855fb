"""The truth that a system is scored against."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from sed.annotated import EVERY_CLASS, by_class
from sed.errors import UserError
from sed.events import event_table, likely_events
from sed.scoring.pieces import END_SLACK, Pieces, shifted
from sed.scoring.spans import Spans, overlaps
from sed.scoring.uncertainty import Support

MAX_CELLS = 50_000_000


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

    Events with a `confidence` are soft labels. `annotated` has the ranges that were listened to, as
    in `sed.annotated`. With it, the audio is scored as if cut into those `pieces`; without it, each
    recording is one piece.

    Per-recording results follow `recordings`, which has those with a piece, sorted. Per-class
    results follow `classes`. `Spans`, `seconds` and `known` number the pieces, and `source` gives
    each piece's recording.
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
        self.pieces: Pieces | None = None
        self._recording_index = pd.Index(self.recordings)
        self._class_index = pd.Index(self.classes)
        if annotated is not None:
            self._cut_to(annotated)
        self.spans = self.encode(self.events)

    def _cut_to(self, annotated: pd.DataFrame) -> None:
        ranges = self._numbered(by_class(annotated, self.classes))
        self.pieces = pieces = Pieces.of(ranges, self.seconds)
        if not len(pieces):
            raise UserError("no range is annotated for any of the classes, so nothing is known")
        check_size(len(pieces), "annotated ranges", len(self.classes))
        self.known = pieces.known()
        stops = np.minimum(pieces.stop, self.seconds[pieces.recording])
        self.seconds = shifted(stops, pieces.start).clip(0)
        kept, self.source = np.unique(pieces.recording, return_inverse=True)
        self.recordings = [self.recordings[number] for number in kept]

    def _numbered(self, events: pd.DataFrame) -> Spans:
        """In whole recordings."""
        return Spans(
            positions(events["filename"], self._recording_index, "recording"),
            positions(events["event_label"], self._class_index, "class"),
            events["onset"].to_numpy(float),
            events["offset"].to_numpy(float),
            (len(self.durations), len(self.classes)),
        )

    def encode(self, events: pd.DataFrame) -> Spans:
        return self.encode_rows(events)[0]

    def encode_rows(self, events: pd.DataFrame) -> tuple[Spans, np.ndarray]:
        """What lies in the pieces, in the table's order, and the row that each part comes from."""
        spans = self._numbered(events)
        return (spans, np.arange(len(spans))) if self.pieces is None else self.pieces.cut(spans)

    def within(self, events: pd.DataFrame) -> pd.DataFrame:
        """A row for each of `encode(events)`, with its times in its recording."""
        if self.pieces is None:
            return events
        spans, rows = self.encode_rows(events)
        start = self.pieces.start[spans.recording]
        return events.iloc[rows].assign(onset=start + spans.onset, offset=start + spans.offset)

    def by_recording(self, amounts: np.ndarray) -> np.ndarray:
        """From (pieces, ...) to their sums, (recordings, ...)."""
        if len(self.source) == len(self.recordings):
            return amounts
        firsts = np.searchsorted(self.source, np.arange(len(self.recordings)))
        return np.add.reduceat(amounts, firsts, dtype=np.result_type(amounts, np.int64))

    def class_totals(self, amounts: np.ndarray) -> np.ndarray:
        """From (..., pieces) to the sum over the pieces in which each class is known: (..., C)."""
        if self.pieces is None:
            return amounts.sum(axis=-1, keepdims=True).repeat(len(self.classes), axis=-1)
        return amounts @ self.known.astype(float)

    @cached_property
    def class_seconds(self) -> np.ndarray:
        """For how long each class is known: (C,)."""
        return self.class_totals(self.seconds)

    @cached_property
    def merged(self) -> Spans:
        """Without same-class overlaps, as the intersection criteria need."""
        return self.spans.merged()

    @cached_property
    def sounding(self) -> Spans:
        """`merged`, and in each piece what is known there of classes that it is not for."""
        if self.pieces is None:
            return self.merged
        return self.pieces.around(self._numbered(self.events)).merged()

    @cached_property
    def support(self) -> Support:
        return Support.of(self.by_recording(self.spans.total()))

    @cached_property
    def spot_checks(self) -> np.ndarray:
        """Which of `pieces.ranges` are just one event, as an accepted detection is.

        Nothing is known on either side of it, so a detector that is always on finds it exactly.
        """
        if self.pieces is None or self.annotated is None:
            return np.zeros(0, bool)
        ranges, events = self.pieces.ranges, self._numbered(self.events).merged()
        ends = np.array([self.durations[name] or np.inf for name in self._recording_index])
        event, within, _ = overlaps(events, ranges)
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
        if self.pieces is None or not self.spot_checks.any():
            return self
        ranges = self.pieces.ranges[~self.spot_checks]
        names = self._recording_index[ranges.recording], self._class_index[ranges.label]
        annotated = event_table(zip(names[0], ranges.onset, ranges.offset, names[1], strict=True))
        if annotated.empty:
            return None
        rest = Reference(self.events, self.durations, self.classes, annotated)
        rest.spot_checks = np.zeros(len(ranges), bool)
        return rest
