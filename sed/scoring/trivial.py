"""What a detector scores without listening: every class on, through every whole recording.

A detector that is never on scores 0 on each of these metrics, so this is the better of the two.
Its events are never listed, since there is one for each pair of recording and class.
"""

from collections.abc import Collection

import numpy as np
from scipy.sparse import csr_array

from sed.intervals import TIME_TOLERANCE, Intervals
from sed.scoring.curves import per_hour
from sed.scoring.f_scores import in_segments, match_events
from sed.scoring.psds import ClassRoc, PsdRoc, trigger_costs
from sed.scoring.ranking import IOU_THRESHOLDS, class_mean
from sed.scoring.reference import Reference
from sed.scoring.settings import PsdsSettings, Settings


def macro_f1(hits: np.ndarray, detected: np.ndarray, true: np.ndarray) -> float:
    """`hits` and `true` are (recordings, C); `detected` counts each class's detections."""
    total = true.sum(axis=0)
    return float(class_mean(2 * hits.sum(axis=0)[total > 0] / (detected + total)[total > 0]))


def always_on(reference: Reference) -> Intervals:
    """Its events that could be right: those of a class that the recording has."""
    truth = reference.spans
    recording, label = np.nonzero(truth.total())
    offset = reference.seconds[recording]
    return Intervals(
        recording, label, np.zeros_like(offset), offset, truth.recordings, truth.classes
    )


def mean_share(present: np.ndarray, known: np.ndarray | bool = True) -> float:
    """The mean average precision of scores that all tie. Both are (items, C)."""
    occurs, items = present.any(axis=0), np.broadcast_to(known, present.shape).sum(axis=0)
    return float(class_mean(present.sum(axis=0)[occurs] / items[occurs]))


def trivial_recognition(present: np.ndarray) -> dict[str, float]:
    """Of a system that ranks the classes by how common they are. `present` is (segments, C)."""
    shares = np.sort(present.sum(axis=0))[::-1] / max(len(present), 1)
    top = {f"top{count}": float(shares[:count].sum()) for count in (1, 5)}
    return top | {"mca": mean_share(present), "map": mean_share(present), "mauc": 0.5}


def trivial_psds(reference: Reference, settings: PsdsSettings) -> float:
    truth, seconds = reference.sounding, reference.seconds[:, None]
    covered = truth.total(np.minimum(truth.offset, seconds[truth.recording, 0]) - truth.onset)
    false = covered < settings.dtc * seconds - TIME_TOLERANCE
    triggers = covered >= settings.cttc * seconds - TIME_TOLERANCE
    prices = trigger_costs(reference, settings.alpha_ct)
    crossed = csr_array(triggers) @ prices[: 1 if reference.regions is None else None].T
    costs = (false * reference.known * (1 + crossed - triggers * prices.diagonal())).sum(axis=0)
    events, rates = reference.merged.total(), per_hour(costs, reference.class_seconds)
    columns = rates, (events * ~false).sum(axis=0), events.sum(axis=0)
    rocs = [
        ClassRoc(np.full((1, hits), rate), np.array([total]))
        for rate, hits, total in zip(*columns, strict=True)
    ]
    return PsdRoc(rocs, settings).score()


def trivial_detection(reference: Reference, settings: Settings) -> dict[str, float]:
    truth, found, length = reference.spans, always_on(reference), settings.segment_length
    matched = truth.total(match_events(truth, found, settings.collar) >= 0)
    segments = in_segments(truth, length)
    true, _, shared = segments.overlaps(in_segments(found, length))
    return {
        "event_f1": macro_f1(matched, reference.known.sum(axis=0), truth.total()),
        "segment_f1": macro_f1(
            segments[true].total(shared),
            reference.class_totals(np.ceil(reference.seconds / length)),
            segments.total(segments.length),
        ),
        **{name: trivial_psds(reference, scenario) for name, scenario in settings.psds.items()},
    }


def trivial_detection_map(reference: Reference, unscored: Collection[str]) -> float:
    """Its confidences all tie, so a class's average precision is its precision times its recall."""
    truth = reference.spans
    ious, events = truth.length / reference.seconds[truth.recording], truth.total().sum(axis=0)
    hits = np.array([(truth.total(ious >= least) > 0).sum(axis=0) for least in IOU_THRESHOLDS])
    scored = (events > 0) & [name not in unscored for name in reference.classes]
    detected = reference.known.sum(axis=0)
    return float(class_mean(hits[:, scored] ** 2 / (events * detected)[scored]).mean())
