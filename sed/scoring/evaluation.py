"""Every detection metric that a system's output allows."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from sed.errors import UserError
from sed.events import CONFIDENCE
from sed.formats.scores import FrameScores
from sed.scoring import counts
from sed.scoring.clips import add_tagging_map
from sed.scoring.conversion import events_from_scores, scores_from_events
from sed.scoring.psds import exact_rocs, operating_point_roc, ordered_scores, unit_weights
from sed.scoring.ranking import IOU_THRESHOLDS, class_mean, detection_precisions
from sed.scoring.reference import Reference
from sed.scoring.scorecard import Scorecard
from sed.scoring.settings import Settings


def note_merging(card: Scorecard, whose: str, lost: int) -> None:
    if lost:
        card.notes.append(
            f"PSDS and intersection scores merge same-class events that overlap or touch, and "
            f"skip those of no length: that leaves {lost} fewer {whose}."
        )


def add_events(
    card: Scorecard, reference: Reference, events: pd.DataFrame, settings: Settings
) -> None:
    truth, found = reference.spans, reference.encode(events)
    merged = found.merged()
    criteria = {"dtc": settings.intersection_dtc, "gtc": settings.intersection_gtc}
    card.add_tally("event", counts.event_tally(truth, found, settings.collar))
    card.add_tally("segment", counts.segment_tally(truth, found, settings.segment_length))
    card.add_tally("intersection", counts.intersection_tally(reference.merged, merged, **criteria))
    card.add_tally("tagging", counts.tagging_tally(truth.total() > 0, found.total() > 0))
    card.per_class["detections"] = found.total().sum(axis=0)
    card.protocol |= {
        "collar": asdict(settings.collar),
        "segment_length": settings.segment_length,
        "intersection": criteria,
    }
    note_merging(card, "detections", len(found) - len(merged))


def add_scores(
    card: Scorecard, reference: Reference, scores: Mapping[str, FrameScores], settings: Settings
) -> None:
    rocs = exact_rocs(reference, scores, list(settings.psds.values()), card.weights)
    for name, roc in zip(settings.psds, rocs, strict=True):
        card.add_roc(name, roc)
    tables = ordered_scores(reference, scores)
    peaks = np.array([table.values.T.copy().max(axis=1, initial=-np.inf) for table in tables])
    add_tagging_map(card, reference.spans.total() > 0, peaks)


def add_operating_points(
    card: Scorecard, reference: Reference, points: Sequence[pd.DataFrame], settings: Settings
) -> None:
    merged = [reference.encode(events).merged() for events in points]
    for name, scenario in settings.psds.items():
        card.add_roc(name, operating_point_roc(reference, merged, scenario, card.weights))
    note_merging(card, "detections", sum(map(len, points)) - sum(map(len, merged)))


def add_candidates(
    card: Scorecard, reference: Reference, candidates: pd.DataFrame, unscored: Collection[str]
) -> None:
    precisions = detection_precisions(reference, candidates, card.weights, unscored)
    card.add_class_mean("detection_map", precisions.mean(axis=0))
    for least, at_threshold in zip(IOU_THRESHOLDS, precisions, strict=True):
        card.values[f"detection_map_iou{least}"] = class_mean(at_threshold)
    card.protocol["detection_map"] = {"iou": list(IOU_THRESHOLDS), "left_out": sorted(unscored)}


def detection_map(
    reference: Reference, candidates: pd.DataFrame, unscored_classes: Collection[str] = ()
) -> float:
    """EPIC-Sounds' mean average precision, over classes and temporal IoU 0.1 to 0.5."""
    weights = unit_weights(reference)
    return float(
        class_mean(detection_precisions(reference, candidates, weights, unscored_classes)).mean()
    )


def fill_scorecard(
    card: Scorecard,
    reference: Reference,
    settings: Settings,
    events: pd.DataFrame | None = None,
    scores: Mapping[str, FrameScores] | None = None,
    operating_points: Sequence[pd.DataFrame] = (),
) -> None:
    if operating_points:
        add_operating_points(card, reference, operating_points, settings)
        card.protocol["psds_kind"] = f"{len(operating_points)} operating points"
    elif scores is not None:
        add_scores(card, reference, scores, settings)
        card.protocol["psds_kind"] = "exact"
    elif events is not None and CONFIDENCE in events and settings.psds:
        # No threshold detects anything where the system gave no event.
        steps = scores_from_events(events, reference.durations, reference.classes, floor=-np.inf)
        add_scores(card, reference, steps, settings)
        card.protocol["psds_kind"] = "exact, from event confidences"
    if card.rocs:
        card.protocol |= {name: asdict(scenario) for name, scenario in settings.psds.items()}
    if events is None and scores is not None:
        covered = {name: scores[name] for name in reference.recordings}
        events = events_from_scores(covered, reference.classes, settings.threshold)
        card.protocol["threshold"] = settings.threshold
    if events is not None:
        add_events(card, reference, events, settings)
    card.per_class["events"] = reference.spans.total().sum(axis=0)
    note_merging(card, "reference events", len(reference.spans) - len(reference.merged))
    if absent := np.count_nonzero(card.per_class["events"] == 0):
        card.notes.append(
            f"Classes with no reference event ({absent} of {len(card.classes)}) are left out of "
            "PSDS and of macro averages; micro averages count their false positives."
        )


def evaluate(
    reference: Reference,
    events: pd.DataFrame | None = None,
    scores: Mapping[str, FrameScores] | None = None,
    *,
    operating_points: Sequence[pd.DataFrame] = (),
    candidates: pd.DataFrame | None = None,
    unscored_classes: Collection[str] = (),
    settings: Settings | None = None,
    bootstrap: int = 0,
) -> dict[str, Any]:
    """One set's object in results.json, with intervals from `bootstrap` resamples.

    F-scores come from `events`, else from thresholded `scores`. PSDS comes from `operating_points`,
    else `scores`, else the events' confidences. Detection mAP comes from `candidates`.
    """
    if not reference.recordings or not reference.classes:
        raise UserError("the reference needs at least one recording and one class")
    card = Scorecard(len(reference.recordings), reference.classes, bootstrap)
    fill_scorecard(card, reference, settings or Settings(), events, scores, operating_points)
    if candidates is not None:
        add_candidates(card, reference, candidates, unscored_classes)
    return card.results()
