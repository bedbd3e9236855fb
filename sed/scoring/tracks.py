"""A system's output as frame scores, as events or as a track for each class, and the sweep."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from pathlib import PurePosixPath
from typing import TypeVar

import numpy as np
import pandas as pd

from sed.errors import UserError
from sed.events import CONFIDENCE, event_table
from sed.formats.scores import LARGEST_GAP, FrameScores
from sed.intervals import keyed, pairs_in_ranges, runs_above
from sed.scoring.reference import Reference, positions
from sed.scoring.settings import PsdsSettings
from sed.scoring.sweep import Changes, Track, sweep_class

GROUPS = 16
Result = TypeVar("Result")
Tracks = Callable[[range], Iterable[Track]]  # From the numbers of some classes.


def scores_from_events(
    events: pd.DataFrame, durations: Mapping[str, float], classes: Sequence[str]
) -> dict[str, FrameScores]:
    """Piecewise-constant scores: the best confidence of the events there, elsewhere 0."""
    events = events.sort_values(CONFIDENCE, kind="stable")
    # To the microsecond, as score tables are written; else two edges could become one on disk.
    spans = events[["onset", "offset"]].to_numpy(float).round(6)
    labels = positions(events["event_label"], pd.Index(classes), "class")
    confidences = events[CONFIDENCE].to_numpy(float)
    rows_of = events.groupby("filename").indices
    scores = {}
    for recording, duration in durations.items():
        rows = rows_of.get(recording, np.zeros(0, int))
        times = np.unique(np.append(spans[rows], [0.0, round(duration, 6)]))
        values = np.zeros((len(times) - 1, len(classes)))
        for row, (first, stop) in zip(rows, np.searchsorted(times, spans[rows]), strict=True):
            values[first:stop, labels[row]] = confidences[row]
        scores[recording] = FrameScores(times, values)
    return scores


def events_from_scores(
    scores: Mapping[str, FrameScores], classes: Sequence[str], threshold: float | np.ndarray
) -> pd.DataFrame:
    """Every run of frames above the threshold, which is one number or one per class."""
    return event_table(
        (recording, onset, offset, classes[int(label)])
        for recording, table in scores.items()
        for onset, offset, label, _ in runs_above(table.values, threshold, table.times).tolist()
    )


def from_tables(
    scores: pd.DataFrame | Mapping[str, FrameScores | pd.DataFrame], reference: Reference
) -> dict[str, FrameScores]:
    """Tables have `onset`, `offset` and a column for each class. A stem may name a recording."""
    if isinstance(scores, pd.DataFrame):
        if "filename" not in scores:
            raise UserError("the table of scores has no column filename: give {recording: table}")
        scores = dict(list(scores.groupby("filename", sort=False)))
    found, stems = {}, Counter(PurePosixPath(name).stem for name in reference.durations)
    for name in reference.recordings:
        stem = PurePosixPath(name).stem
        table = scores.get(stem if name not in scores and stems[stem] == 1 else name)
        if isinstance(table, pd.DataFrame):
            if absent := [c for c in ("onset", "offset", *reference.classes) if c not in table]:
                raise UserError(f"the scores of {name!r} have no column {absent[0]!r}")
            onsets, offsets = table[["onset", "offset"]].to_numpy(float).T
            joined = (np.abs(onsets[1:] - offsets[:-1]) <= LARGEST_GAP).all()
            if not (len(onsets) and joined and (onsets < offsets).all()):
                raise UserError(f"the scores of {name!r} need frames that follow without a gap")
            times = np.append(onsets, offsets[-1])
            table = FrameScores(times, table[reference.classes].to_numpy(float))
        if table is not None:
            found[name] = table
    return checked_scores(reference, found)


def checked_scores(
    reference: Reference, scores: Mapping[str, FrameScores]
) -> dict[str, FrameScores]:
    for name in reference.recordings:
        if name not in scores:
            raise UserError(f"no scores for the recording {name!r}: every recording needs them")
        expected = len(scores[name].times) - 1, len(reference.classes)
        if scores[name].values.shape != expected:
            raise UserError(
                f"the scores of {name!r} have shape {scores[name].values.shape}; "
                f"their times and the classes call for {expected}"
            )
    return {name: scores[name] for name in reference.recordings}


def ordered_scores(reference: Reference, scores: Mapping[str, FrameScores]) -> list[FrameScores]:
    """Each region's, also of the classes that it is not for."""
    tables, regions = list(checked_scores(reference, scores).values()), reference.regions
    if regions is None:
        return tables
    return [regions.cut_scores(n, tables[source]) for n, source in enumerate(reference.source)]


def frame_tracks(reference: Reference, scores: Mapping[str, FrameScores]) -> Tracks:
    tables = ordered_scores(reference, scores)
    times = np.concatenate([table.times for table in tables], dtype=float)
    frame_starts = np.cumsum([0, *(len(table.values) for table in tables)])

    def tracks(labels: range) -> Iterable[Track]:
        block = np.empty((len(labels), frame_starts[-1]))
        columns = [table.values[:, labels.start : labels.stop] for table in tables]
        np.concatenate(columns, out=block.T)
        if reference.regions is not None:
            unknown = ~reference.known[:, labels.start : labels.stop].T
            block[unknown.repeat(np.diff(frame_starts), axis=1)] = -np.inf
        return (Track(np.arange(len(tables)), frame_starts, times, values) for values in block)

    return tracks


def event_tracks(reference: Reference, events: pd.DataFrame) -> Tracks:
    """The best confidence of a class's events at each time. No threshold detects between them."""
    found, rows = reference.encode_rows(events)
    confidences, rows_of = events[CONFIDENCE].to_numpy(float)[rows], found.rows_by_class()

    def track(label: int) -> Track:
        own = found[rows_of[label]]
        # To the microsecond, as score tables are written.
        edges = keyed(own.recording[:, None], own.edges.round(6))
        moments = np.unique(edges)
        recording = moments.real.astype(np.int64)
        recordings, firsts = np.unique(recording, return_index=True)
        event, step = pairs_in_ranges(*np.searchsorted(moments, edges).T)
        values = np.full(len(moments), -np.inf)
        np.maximum.at(values, step, confidences[rows_of[label]][event])
        frame_starts = np.append(firsts, len(moments)) - np.arange(len(firsts) + 1)
        within = values[:-1][np.diff(recording) == 0]
        return Track(recordings, frame_starts, moments.imag.copy(), within)

    return lambda labels: map(track, labels)


def for_each_class(
    reference: Reference, tracks: Tracks, work: Callable[[int, Track], Result]
) -> list[Result]:
    def checked(label: int, track: Track) -> Result:
        if np.isnan(track.values).any():
            raise UserError(f"the scores of class {reference.classes[label]!r} hold NaN")
        return work(label, track)

    # Classes go in groups, since picking one from each of many short tables is slow.
    classes, size = range(len(reference.classes)), len(reference.classes) // GROUPS + 1
    groups = [classes[first : first + size] for first in classes[::size]]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        done = pool.map(lambda labels: [*map(checked, labels, tracks(labels))], groups)
        return list(chain.from_iterable(done))


class Sweeper:
    """Sweeps tracks against the reference's merged events."""

    def __init__(self, reference: Reference) -> None:
        truth = reference.sounding
        truth = truth[np.lexsort((truth.onset, truth.recording))]
        self.table = np.column_stack([truth.onset, truth.offset, truth.label])
        self.rows_of = truth.rows_by_class()
        self.listed = np.ascontiguousarray(truth.total().T)  # (C, regions)
        self.counts = self.listed * reference.known.T  # Of the events that can be hit.
        self.starts = np.append(0, self.listed.sum(axis=0).cumsum())

    def __call__(
        self, label: int, track: Track, settings: PsdsSettings, trigger_costs: np.ndarray
    ) -> Changes:
        events, starts = self.table, self.starts
        if not settings.alpha_ct:  # The other classes' events do not matter.
            events, starts = events[self.rows_of[label]], np.append(0, self.listed[label].cumsum())
        criteria = float(settings.dtc), float(settings.gtc), float(settings.cttc)
        return sweep_class(track, events, starts, label, criteria, trigger_costs)
