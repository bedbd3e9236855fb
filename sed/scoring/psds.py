"""The polyphonic sound detection score (Bilen et al. 2020; exact form, Ebbers et al. 2022)."""

from collections.abc import Mapping, Sequence

import numpy as np

from sed.formats.scores import FrameScores
from sed.scoring.counts import add_shares, intersection_verdicts
from sed.scoring.reference import Reference
from sed.scoring.roc import ClassRoc, PsdRoc, RocMaker
from sed.scoring.settings import PSDS1, PsdsSettings
from sed.scoring.spans import Spans, overlaps
from sed.scoring.sweep import Changes, Track
from sed.scoring.tracks import Sweeper, Tracks, for_each_class, frame_tracks


def trigger_costs(reference: Reference, alpha_ct: float) -> np.ndarray:
    """How many false positives a cross-trigger is worth: (detected class, sounding class).

    It is one row broadcast, where every class is known over the same audio.
    """
    truth, classes = reference.sounding, len(reference.classes)
    lengths = truth.total(truth.length)
    if reference.pieces is None:
        sounding = lengths.sum(axis=0, keepdims=True)
    else:
        sounding = reference.class_totals(lengths.T).T
    others = np.maximum(np.count_nonzero(sounding, axis=1, keepdims=True) - 1, 1)
    seconds = reference.class_seconds[: len(sounding), None]
    costs = alpha_ct * seconds / others / np.where(sounding > 0, sounding, np.inf)
    return np.broadcast_to(costs, (classes, classes))


def unit_weights(reference: Reference) -> np.ndarray:
    return np.ones((1, len(reference.seconds)), np.int32)


def exact_rocs(
    reference: Reference, tracks: Tracks, scenarios: Sequence[PsdsSettings], weights: np.ndarray
) -> list[PsdRoc]:
    """Each scenario's ROC over every threshold. `weights` is (rows, pieces)."""
    costs = [trigger_costs(reference, settings.alpha_ct) for settings in scenarios]
    sweep, make_roc = Sweeper(reference), RocMaker(reference, weights)

    def rocs_of(label: int, track: Track) -> list[ClassRoc]:
        if not (events := sweep.counts[label]).any():
            return [ClassRoc(np.zeros((len(weights), 0)), np.zeros(len(weights)))] * len(scenarios)
        return [
            make_roc(label, sweep(label, track, own, cost[label].copy()), events, own.max_efpr)
            for own, cost in zip(scenarios, costs, strict=True)
        ]

    by_scenario = zip(*for_each_class(reference, tracks, rocs_of), strict=True)
    return [PsdRoc(rocs, settings) for rocs, settings in zip(by_scenario, scenarios, strict=True)]


def class_psds(
    reference: Reference, scores: Mapping[str, FrameScores], settings: PsdsSettings = PSDS1
) -> np.ndarray:
    """Each class's own normalised area under its ROC, 0 for a class without events: (C,)."""
    tracks = frame_tracks(reference, scores)
    return exact_rocs(reference, tracks, [settings], unit_weights(reference))[0].class_scores()


def operating_point(reference: Reference, found: Spans, settings: PsdsSettings) -> np.ndarray:
    """The hits and the cost of one set of merged detections: (2, pieces, C)."""
    truth = reference.merged
    hit, false = intersection_verdicts(truth, found, settings.dtc, settings.gtc)
    alarms, sounding = found[false], reference.sounding
    alarm, true, shared = overlaps(alarms.classless(), sounding.classless())
    pairs, pair = np.unique(alarm * truth.shape[1] + sounding.label[true], return_inverse=True)
    share = add_shares(pair, shared / alarms.length[alarm], len(pairs))
    alarm, label = np.divmod(pairs, truth.shape[1])
    triggers = (share >= settings.cttc) & (label != alarms.label[alarm])
    costs = trigger_costs(reference, settings.alpha_ct)[alarms.label[alarm], label]
    # As in psds_eval, a detection that begins after its recording's end is no false positive.
    within = alarms.onset < reference.seconds[alarms.recording]
    cost = within + np.bincount(alarm, triggers * costs, len(alarms))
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
    make_roc = RocMaker(reference, weights)
    rocs = [
        make_roc(own, Changes(*(one[label == own] for one in columns)), events, settings.max_efpr)
        for own, events in enumerate(reference.merged.total().T)
    ]
    return PsdRoc(rocs, settings)
