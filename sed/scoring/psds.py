"""The polyphonic sound detection score (Bilen et al. 2020; exact form, Ebbers et al. 2022)."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np
import pandas as pd

from sed.errors import UserError
from sed.events import CONFIDENCE
from sed.formats.scores import FrameScores
from sed.intervals import keyed
from sed.scoring.counts import add_shares, intersection_verdicts
from sed.scoring.reference import Reference
from sed.scoring.roc import ClassRoc, PsdRoc, RocMaker
from sed.scoring.settings import PSDS1, PsdsSettings
from sed.scoring.spans import Spans, overlaps, pairs_in_ranges
from sed.scoring.sweep import Changes, Track, sweep_class

GROUPS = 16


def trigger_costs(truth: Spans, seconds: float, alpha_ct: float) -> np.ndarray:
    """How many false positives one cross-trigger on each class is worth: (C,)."""
    class_seconds = truth.total(truth.length).sum(axis=0)
    others = max(int(np.count_nonzero(class_seconds)) - 1, 1)
    return alpha_ct * seconds / others / np.where(class_seconds > 0, class_seconds, np.inf)


def unit_weights(reference: Reference) -> np.ndarray:
    return np.ones((1, len(reference.recordings)), np.int32)


def ordered_scores(reference: Reference, scores: Mapping[str, FrameScores]) -> list[FrameScores]:
    for name in reference.recordings:
        if name not in scores:
            raise UserError(f"no scores for the recording {name!r}: every recording needs them")
        expected = len(scores[name].times) - 1, len(reference.classes)
        if scores[name].values.shape != expected:
            raise UserError(
                f"the scores of {name!r} have shape {scores[name].values.shape}; "
                f"their times and the classes call for {expected}"
            )
    return [scores[name] for name in reference.recordings]


Tracks = Callable[[range], Iterable[Track]]  # From the numbers of some classes.


def frame_tracks(reference: Reference, scores: Mapping[str, FrameScores]) -> Tracks:
    tables = ordered_scores(reference, scores)
    times = np.concatenate([table.times for table in tables], dtype=float)
    frame_starts = np.cumsum([0, *(len(table.values) for table in tables)])

    def tracks(labels: range) -> Iterable[Track]:
        block = np.empty((len(labels), frame_starts[-1]))
        columns = [table.values[:, labels.start : labels.stop] for table in tables]
        np.concatenate(columns, out=block.T)
        return (Track(np.arange(len(tables)), frame_starts, times, values) for values in block)

    return tracks


def event_tracks(reference: Reference, events: pd.DataFrame) -> Tracks:
    """The best confidence of a class's events at each time. No threshold detects between them."""
    found, confidences = reference.encode(events), events[CONFIDENCE].to_numpy(float)
    rows_of = found.rows_by_class()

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


def exact_rocs(
    reference: Reference, tracks: Tracks, scenarios: Sequence[PsdsSettings], weights: np.ndarray
) -> list[PsdRoc]:
    """Each scenario's ROC over every threshold. `weights` is (rows, recordings)."""
    truth = reference.merged
    truth = truth[np.lexsort((truth.onset, truth.recording))]
    table, rows_of = (
        np.column_stack([truth.onset, truth.offset, truth.label]),
        truth.rows_by_class(),
    )
    boundaries = np.arange(len(reference.recordings) + 1)
    everyone = table, np.searchsorted(truth.recording, boundaries)
    costs = [trigger_costs(truth, reference.seconds.sum(), s.alpha_ct) for s in scenarios]
    make_roc = RocMaker(reference.seconds, weights)

    def rocs_of(label: int, track: Track) -> list[ClassRoc]:
        if np.isnan(track.values).any():
            raise UserError(f"the scores of class {reference.classes[label]!r} hold NaN")
        if not len(rows_of[label]):
            return [ClassRoc(np.zeros((len(weights), 0)), np.zeros(len(weights)))] * len(scenarios)
        starts = np.searchsorted(truth.recording[rows_of[label]], boundaries)
        rocs = []
        for settings, cost in zip(scenarios, costs, strict=True):
            events = everyone if settings.alpha_ct else (table[rows_of[label]], starts)
            criteria = float(settings.dtc), float(settings.gtc), float(settings.cttc)
            changes = sweep_class(track, *events, label, criteria, cost)
            rocs.append(make_roc(changes, np.diff(starts), settings.max_efpr))
        return rocs

    # Classes go in groups, since picking one from each of many short tables is slow.
    classes, size = range(len(reference.classes)), len(reference.classes) // GROUPS + 1
    groups = [classes[first : first + size] for first in classes[::size]]
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        by_group = pool.map(lambda labels: [*map(rocs_of, labels, tracks(labels))], groups)
        by_scenario = zip(*chain.from_iterable(by_group), strict=True)
    return [PsdRoc(rocs, settings) for rocs, settings in zip(by_scenario, scenarios, strict=True)]


def class_psds(
    reference: Reference, scores: Mapping[str, FrameScores], settings: PsdsSettings = PSDS1
) -> np.ndarray:
    """Each class's own normalised area under its ROC, 0 for a class without events: (C,)."""
    tracks = frame_tracks(reference, scores)
    return exact_rocs(reference, tracks, [settings], unit_weights(reference))[0].class_scores()


def operating_point(reference: Reference, found: Spans, settings: PsdsSettings) -> np.ndarray:
    """The hits and the cost of one set of merged detections: (2, recordings, C)."""
    truth = reference.merged
    hit, false = intersection_verdicts(truth, found, settings.dtc, settings.gtc)
    alarms = found[false]
    alarm, true, shared = overlaps(alarms.classless(), truth.classless())
    pairs, pair = np.unique(alarm * truth.shape[1] + truth.label[true], return_inverse=True)
    share = add_shares(pair, shared / alarms.length[alarm], len(pairs))
    alarm, label = np.divmod(pairs, truth.shape[1])
    triggers = (share >= settings.cttc) & (label != alarms.label[alarm])
    costs = trigger_costs(truth, reference.seconds.sum(), settings.alpha_ct)
    # As in psds_eval, a detection that begins after its recording's end is no false positive.
    within = alarms.onset < reference.seconds[alarms.recording]
    cost = within + np.bincount(alarm, triggers * costs[label], len(alarms))
    return np.stack([truth.total(hit), alarms.total(cost)])


def operating_point_roc(
    reference: Reference, points: Sequence[Spans], settings: PsdsSettings, weights: np.ndarray
) -> PsdRoc:
    """The ROC through the given sets of merged detections, in any order."""
    changes = []
    previous = np.zeros((2, *reference.merged.shape))
    for number, found in enumerate(points):
        current = operating_point(reference, found, settings)
        recording, label = np.nonzero((current != previous).any(axis=0))
        hits, cost = (current - previous)[:, recording, label]
        level = np.full(len(label), -float(number))
        changes.append((label, level, recording.astype(np.int32), hits.astype(np.int32), cost))
        previous = current
    label, *columns = (np.concatenate(column) for column in zip(*changes, strict=True))
    make_roc = RocMaker(reference.seconds, weights)
    rocs = [
        make_roc(Changes(*(column[label == own] for column in columns)), events, settings.max_efpr)
        for own, events in enumerate(reference.merged.total().T)
    ]
    return PsdRoc(rocs, settings)
