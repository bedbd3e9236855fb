"""Every metric that a system's output allows: of detection, tagging and recognition."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import numpy as np
import pandas as pd

from sed.events import CONFIDENCE
from sed.formats.scores import FrameScores
from sed.formats.text import a_few
from sed.scoring.bootstrap import Support
from sed.scoring.curves import per_hour
from sed.scoring.f_scores import event_tally, intersection_tally, segment_tally, tagging_tally
from sed.scoring.psds import exact_rocs, operating_point_roc, unit_weights
from sed.scoring.ranking import (
    IOU_THRESHOLDS,
    class_mean,
    detection_precisions,
    ranking_areas,
    segment_partial_aucs,
)
from sed.scoring.reference import MAX_CELLS, Reference
from sed.scoring.scorecard import Scorecard
from sed.scoring.settings import DEFAULT_THRESHOLD, Settings
from sed.scoring.tracks import (
    Tracks,
    checked_scores,
    event_tracks,
    events_from_scores,
    frame_tracks,
    from_tables,
    ordered_scores,
)
from sed.scoring.trivial import (
    macro_f1,
    mean_share,
    trivial_detection,
    trivial_detection_map,
    trivial_recognition,
)


def _tags(reference: Reference) -> tuple[np.ndarray, Support]:
    present = reference.spans.total() > 0
    return present, Support.of(reference.by_recording(present), "tags")


def add_tagging(card: Scorecard, family: str, reference: Reference, tagged: np.ndarray) -> None:
    """`tagged` is boolean, (regions, C)."""
    present, support = _tags(reference)
    card.add_tally(family, tagging_tally(present, tagged & reference.known), support)
    card.trivial[f"{family}_f1"] = macro_f1(present, reference.known.sum(axis=0), present)


def add_tagging_map(card: Scorecard, reference: Reference, scores: np.ndarray) -> None:
    """`scores` is (regions, C)."""
    (present, support), known = _tags(reference), reference.known
    precision, _ = ranking_areas(present, scores, np.arange(len(present)), card.weights, known)
    card.add_class_mean("tagging_map", precision, support)
    card.trivial["tagging_map"] = mean_share(present, known)


def add_tagging_head(card: Scorecard, reference: Reference, probabilities: np.ndarray) -> None:
    """From (recordings, C). The head speaks of whole recordings, so of none that is cut."""
    if reference.regions is None or reference.regions.are_whole():
        add_tagging(card, "tagging_head", reference, probabilities > DEFAULT_THRESHOLD)
        add_tagging_map(card, reference, probabilities)


def add_recognition(
    card: Scorecard,
    labels: np.ndarray,
    probabilities: np.ndarray,
    recording: np.ndarray,
    normal: int | None = None,
) -> None:
    """Segment n has class `labels[n]` and lies in recording `recording[n]`.

    With a `normal` class, the sensitivity is the accuracy on all others and the specificity that on
    it. The score of the respiratory challenges is the mean of their arithmetic and harmonic means.
    """
    present = labels[:, None] == np.arange(len(card.classes))
    # Of tied classes the first wins, as with argmax.
    ranks = (np.argsort(-probabilities, axis=1, kind="stable") == labels[:, None]).argmax(axis=1)

    def counted(chosen: np.ndarray) -> np.ndarray:
        counts = np.zeros((card.weights.shape[1], len(card.classes)), np.int64)
        np.add.at(counts, (recording[chosen], labels[chosen]), 1)
        return counts

    support, weights = Support.of(counted(ranks >= 0), "segments"), card.weights.astype(float)
    segments, first, top5 = (weights @ counted(ranks < top) for top in (np.inf, 1, 5))
    for name, correct in ("top1", first), ("top5", top5):
        card.add(name, correct.sum(axis=1) / np.maximum(segments.sum(axis=1), 1), support.pooled())
    if normal is not None:
        is_normal = np.arange(len(card.classes)) == normal
        se, sp = (first @ own / np.maximum(segments @ own, 1) for own in (~is_normal, is_normal))
        score = (se + sp) / 4 + se * sp / np.maximum(se + sp, 1e-12)
        for name, rows in {"sensitivity": se, "specificity": sp, "challenge_score": score}.items():
            card.add(name, rows, support.pooled())
    card.add_class_mean("mca", first / np.where(segments > 0, segments, np.nan), support)
    precision, area = ranking_areas(present, probabilities, recording, card.weights)
    card.add_class_mean("map", precision, support)
    card.add_class_mean("mauc", area, support)
    card.trivial |= trivial_recognition(present)
    card.per_class["segments"] = present.sum(axis=0)
    card.protocol["segments"] = len(labels)


def recognition_metrics(
    labels: np.ndarray, probabilities: np.ndarray, normal: int | None = None
) -> dict[str, float]:
    """top1, top5, mca, map and mauc, from class numbers (N,) and probabilities (N, C)."""
    card = Scorecard(1, [str(label) for label in range(probabilities.shape[1])])
    add_recognition(card, labels, probabilities, np.zeros(len(labels), np.int64), normal)
    return {name: float(rows[0]) for name, rows in card.values.items()}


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
    merged = found.merge()
    criteria = {"dtc": settings.intersection_dtc, "gtc": settings.intersection_gtc}
    tallies = {
        "event": event_tally(truth, found, settings.collar),
        "segment": segment_tally(truth, found, settings.segment_length),
        "intersection": intersection_tally(reference.merged, merged, **criteria),
    }
    for family, tally in tallies.items():
        card.add_tally(family, tally, reference.support)
    if reference.seconds.all():
        false = tallies["intersection"].counts[..., 1].sum(axis=0)
        card.per_class["false_alarms_per_hour"] = per_hour(false, reference.class_seconds)
    card.per_class["detections"] = found.total().sum(axis=0)
    card.protocol |= {
        "collar": asdict(settings.collar),
        "segment_length": settings.segment_length,
        "intersection": criteria,
    }
    note_merging(card, "detections", len(found) - len(merged))


def add_tracks(card: Scorecard, reference: Reference, tracks: Tracks, settings: Settings) -> None:
    rocs = exact_rocs(reference, tracks, list(settings.psds.values()), card.weights)
    for name, roc in zip(settings.psds, rocs, strict=True):
        card.add_roc(name, roc, reference)


def add_operating_points(
    card: Scorecard, reference: Reference, points: Sequence[pd.DataFrame], settings: Settings
) -> None:
    found = [reference.encode(events) for events in points]
    merged = [spans.merge() for spans in found]
    for name, scenario in settings.psds.items():
        roc = operating_point_roc(reference, merged, scenario, card.weights)
        card.add_roc(name, roc, reference)
    note_merging(card, "detections", sum(map(len, found)) - sum(map(len, merged)))


def add_candidates(
    card: Scorecard, reference: Reference, candidates: pd.DataFrame, unscored: Collection[str]
) -> None:
    precisions = detection_precisions(reference, candidates, card.weights, unscored)
    card.add_class_mean("detection_map", precisions.mean(axis=0), reference.support)
    for least, at_threshold in zip(IOU_THRESHOLDS, precisions, strict=True):
        card.add_class_mean(
            f"detection_map_iou{least}", at_threshold, reference.support, by_class=False
        )
    if reference.seconds.all():
        card.trivial["detection_map"] = trivial_detection_map(reference, unscored)
    card.protocol["detection_map"] = {"iou": list(IOU_THRESHOLDS), "left_out": sorted(unscored)}


def detection_map(
    reference: Reference, candidates: pd.DataFrame, unscored_classes: Collection[str] = ()
) -> float:
    """EPIC-Sounds' mean average precision, over classes and temporal IoU 0.1 to 0.5."""
    weights = unit_weights(reference)
    return float(
        class_mean(detection_precisions(reference, candidates, weights, unscored_classes)).mean()
    )


def decisions(
    card: Scorecard,
    reference: Reference,
    threshold: float | None,
    events: pd.DataFrame | None,
    scores: Mapping[str, FrameScores] | None,
) -> pd.DataFrame | None:
    """The events that F-scores count."""
    if events is None and scores is not None:
        threshold = DEFAULT_THRESHOLD if threshold is None else threshold
        events = events_from_scores(checked_scores(reference, scores), reference.classes, threshold)
    elif events is not None and CONFIDENCE in events and threshold is not None:
        events = events[events[CONFIDENCE] > threshold]
    else:
        return events
    card.protocol["threshold"] = threshold
    return events


def peak_scores(
    reference: Reference, events: pd.DataFrame | None, scores: Mapping[str, FrameScores] | None
) -> np.ndarray | None:
    """Each class's highest score or confidence in each region: (regions, C)."""
    if scores is not None:
        tables = ordered_scores(reference, scores)
        return np.array([table.values.max(axis=0, initial=-np.inf) for table in tables])
    if events is None or CONFIDENCE not in events:
        return None
    (found, rows), peaks = reference.encode_rows(events), np.full(reference.spans.shape, -np.inf)
    np.maximum.at(peaks, (found.recording, found.label), events[CONFIDENCE].to_numpy(float)[rows])
    return peaks


def fill_tagging(
    card: Scorecard,
    reference: Reference,
    settings: Settings,
    events: pd.DataFrame | None = None,
    scores: Mapping[str, FrameScores] | None = None,
) -> pd.DataFrame | None:
    """Add the metrics that ignore the reference's times. Return the events that were counted."""
    present = reference.spans.total() > 0
    decided = decisions(card, reference, settings.threshold, events, scores)
    if decided is not None:
        tagged = reference.encode(decided).total() > 0
        add_tagging(card, "tagging", reference, tagged)
    if (peaks := peak_scores(reference, events, scores)) is not None:
        add_tagging_map(card, reference, peaks)
    if absent := [card.classes[label] for label in np.flatnonzero(~present.any(axis=0))]:
        card.notes.append(
            "Macro averages and PSDS leave out the classes that the reference never has, "
            f"{len(absent)} of {len(card.classes)} ({a_few(absent)}); "
            "micro averages count their false positives."
        )
    return decided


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
    elif settings.psds and scores is not None:
        add_tracks(card, reference, frame_tracks(reference, scores), settings)
        card.protocol["psds_kind"] = "exact"
    elif settings.psds and events is not None and CONFIDENCE in events:
        add_tracks(card, reference, event_tracks(reference, events), settings)
        card.protocol["psds_kind"] = "exact, from event confidences"
    if card.rocs:
        card.protocol |= {name: asdict(scenario) for name, scenario in settings.psds.items()}
    cells = np.ceil(reference.seconds).sum() * len(reference.classes)
    if scores is not None and reference.seconds.all() and cells <= MAX_CELLS:
        areas = segment_partial_aucs(reference, ordered_scores(reference, scores), card.weights)
        card.add_class_mean("mpauc", areas, reference.support)
    if (decided := fill_tagging(card, reference, settings, events, scores)) is not None:
        add_events(card, reference, decided, settings)
    if reference.seconds.all():  # Else the durations are unknown.
        card.trivial |= trivial_detection(reference, settings)
    card.per_class["events"] = reference.spans.total().sum(axis=0)
    note_merging(card, "reference events", len(reference.spans) - len(reference.merged))


def evaluate(
    reference: Reference,
    events: pd.DataFrame | None = None,
    scores: pd.DataFrame | Mapping[str, FrameScores | pd.DataFrame] | None = None,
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
    `scores` is the table of `Detector.scores`, or sed_scores_eval's table for each recording.
    """
    scores = None if scores is None else from_tables(scores, reference)
    card = Scorecard.of(reference, bootstrap)
    fill_scorecard(card, reference, settings or Settings(), events, scores, operating_points)
    if candidates is not None:
        add_candidates(card, reference, candidates, unscored_classes)
    return card.results()
