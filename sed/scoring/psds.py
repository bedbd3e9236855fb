"""The polyphonic sound detection score (Bilen et al. 2020; exact form, Ebbers et al. 2022)."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from sed.errors import UserError
from sed.formats.scores import FrameScores
from sed.scoring.counts import add_shares, intersection_verdicts
from sed.scoring.reference import Reference
from sed.scoring.roc import ClassRoc, PsdRoc, class_roc
from sed.scoring.settings import PSDS1, PsdsSettings
from sed.scoring.spans import Spans, overlaps
from sed.scoring.sweep import Changes, sweep_class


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


def exact_rocs(
    reference: Reference,
    scores: Mapping[str, FrameScores],
    scenarios: Sequence[PsdsSettings],
    weights: np.ndarray,
) -> list[PsdRoc]:
    """Each scenario's ROC over every threshold. `weights` is (rows, recordings)."""
    tables = ordered_scores(reference, scores)
    times = np.concatenate([table.times for table in tables], dtype=float)
    frame_starts = np.cumsum([0, *(len(table.values) for table in tables)])
    truth = reference.merged
    truth = truth[np.lexsort((truth.onset, truth.recording))]
    events_per_recording = truth.total()
    costs = [trigger_costs(truth, reference.seconds.sum(), s.alpha_ct) for s in scenarios]

    def rocs_of(label: int) -> list[ClassRoc]:
        values = np.concatenate([table.values[:, label] for table in tables], dtype=float)
        if np.isnan(values).any():
            raise UserError(f"the scores of class {reference.classes[label]!r} hold NaN")
        rocs = []
        for settings, cost in zip(scenarios, costs, strict=True):
            seen = truth if settings.alpha_ct else truth[truth.label == label]
            changes = sweep_class(
                times,
                values,
                frame_starts,
                np.column_stack([seen.onset, seen.offset, seen.label]),
                np.searchsorted(seen.recording, np.arange(len(tables) + 1)),
                label,
                (float(settings.dtc), float(settings.gtc), float(settings.cttc)),
                cost,
            )
            events = events_per_recording[:, label]
            rocs.append(class_roc(changes, events, reference.seconds, weights, settings.max_efpr))
        return rocs

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
        by_class = list(pool.map(rocs_of, range(len(reference.classes))))
    by_scenario = zip(*by_class, strict=True)
    return [PsdRoc(rocs, settings) for rocs, settings in zip(by_scenario, scenarios, strict=True)]


def class_psds(
    reference: Reference, scores: Mapping[str, FrameScores], settings: PsdsSettings = PSDS1
) -> np.ndarray:
    """Each class's own normalised area under its ROC, 0 for a class without events: (C,)."""
    return exact_rocs(reference, scores, [settings], unit_weights(reference))[0].class_scores()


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
    rocs = [
        class_roc(
            Changes(*(column[label == own] for column in columns)),
            events,
            reference.seconds,
            weights,
            settings.max_efpr,
        )
        for own, events in enumerate(reference.merged.total().T)
    ]
    return PsdRoc(rocs, settings)
