"""Choosing each class's filter and threshold on the tuning set.

A class leans on the mean over all classes, the more the fewer events it has, so that a handful of
events cannot pull it far.
"""

import logging
from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.ndimage import convolve1d

from sed.config import Decoding
from sed.config.parts import part_class
from sed.errors import UserError
from sed.progress import progress
from sed.reporting.tables import PURPOSE_KEY, document, purpose_rows
from sed.runtime.outputs import Outputs
from sed.runtime.postprocessing import Detections, PostProcessing, Rule
from sed.scoring import Metric, Reference, class_psds, event_counts
from sed.scoring.curves import collar_curve, expected_figures
from sed.scoring.f_scores import f_scores
from sed.scoring.settings import DEFAULT_COLLAR, Collar

log = logging.getLogger(__name__)

THRESHOLDS = np.arange(0.1, 0.91, 0.05).round(2)
LEAST_EVENTS = 10
"""With fewer, a class takes what is best over all classes."""
PRIOR_EVENTS = 100
"""With this many, its own figures count as much as the mean."""
BOX_MERGES = (("boxes", 0.15), ("boxes", 0.3), ("relative_boxes", 2.0), ("relative_boxes", 3.0))
# For each value of `tune`, the sizes in frames and the filters with their depths.
FILTERS = {
    "median": ((1, 3, 5, 9, 17), (("median", 0.0),)),
    "boxes": ((4, 6, 8), BOX_MERGES),  # The published 0.32, 0.48 and 0.64 s, at frames of 80 ms.
    # These keep apart events that are a frame from each other.
    "short_boxes": ((2, 4), (("relative_boxes", 1.5), ("relative_boxes", 2.5))),
    # These bridge the pauses within an event, as between a dog's barks.
    "deep_boxes": ((4,), (("relative_boxes", 5.0), ("relative_boxes", 10.0))),
}


def tune(
    fixed: PostProcessing,
    what: tuple[str, ...],
    outputs: Mapping[str, Outputs],
    reference: Reference,
    frame_seconds: float,
    collar: Collar = DEFAULT_COLLAR,
    by: tuple[str, ...] = Decoding.tune_by,
    own_options: Mapping[str, Any] | None = None,
) -> PostProcessing:
    """Filters compete on the sum of the metrics `by`, and thresholds on those of them that
    read events, or else on event F1.

    Accepted detections do not count: among them, a detector that is always on would win.
    """
    classes, rest = list(fixed.by_class), reference.without_spot_checks()
    if rest is None or len(rest.spans) < LEAST_EVENTS:
        log.info(
            "dev has fewer than %d events in audio that was listened through, so the fixed "
            "post-processing is kept",
            LEAST_EVENTS,
        )
        return fixed
    reference, events = rest, rest.spans.total().sum(axis=0)
    outputs = {name: outputs[name] for name in reference.recordings}
    options = []
    if next(iter(outputs.values())).frames is not None:
        # Filters are sized in frames, unless those are finer than the collar and the events need.
        needed = min(collar.seconds / 2.5, float(np.median(reference.spans.length)) / 10)
        unit = max(frame_seconds, needed)
        options = [
            PostProcessing(dict.fromkeys(classes, rule)) for rule in _filters(what, unit, fixed)
        ]
    options = options or [fixed]
    tried = fixed.thresholds[None]
    if "thresholds" in what:
        tried = np.repeat(THRESHOLDS[:, None], len(classes), axis=1)
    own = [part_class(name, "metric")(own_options or {}) for name in by if ":" in name]
    on_events = [metric for metric in own if metric.reads_events]
    merits, thresholds = [], []
    for option in progress(options, "Tuning"):
        detections = option.apply(outputs, frame_seconds, reference.durations)
        counts = _counts(reference, detections, tried, collar)
        # The rare classes count as one, so that the false alarms of those without events count too.
        rare = events < LEAST_EVENTS
        counts[:, rare] = counts[:, rare].sum(1, keepdims=True)
        curves = f_scores(counts)["f1"] * ("event_f1" in by or not on_events)
        if on_events:
            found = map(detections.above, tried)
            curves += [_merit(on_events, reference, one, detections) for one in found]
        curves = _shrunk(convolve1d(curves, [0.25, 0.5, 0.25], axis=0, mode="nearest"), events)
        # Of equally good thresholds, the one nearest to a half.
        best = (curves - 1e-9 * np.abs(tried - 0.5)).argmax(0)
        thresholds.append(tried[best, np.arange(len(classes))])
        merits.append(curves.max(0) * ("event_f1" in by or bool(on_events)))
        if len(options) > 1 and "psds1" in by:
            merits[-1] += _shrunk(class_psds(reference, detections.scores), events)
        if rest_of_own := [metric for metric in own if not metric.reads_events]:
            merit = _merit(rest_of_own, reference, detections.events, detections)
            merits[-1] += _shrunk(merit, events)
    winners = np.argmax(merits, axis=0)
    return PostProcessing(
        {
            label: replace(options[won].by_class[label], threshold=float(thresholds[won][n]))
            for n, (label, won) in enumerate(zip(classes, winners, strict=True))
        }
    )


def tune_for_purpose(
    rules: PostProcessing,
    decoding: Decoding,
    outputs: Mapping[str, Outputs],
    reference: Reference,
    frame_seconds: float,
) -> tuple[PostProcessing, dict[str, Any]]:
    """The rules with thresholds for the target of `decoding`, and by class what to expect of them.

    The filters stay, and so does the threshold of a class that cannot reach the precision.
    """
    if not any(targets := (decoding.target_precision, decoding.target_false_alarms)):
        return rules, {}
    scores = rules.apply(outputs, frame_seconds, reference.durations).scores
    present = dict(zip(rules.by_class, rules.thresholds, strict=True))
    if expected := expected_figures(reference, scores, present, *targets):
        log.info("%s\n%s", document([purpose_rows(expected)]), PURPOSE_KEY)
    return rules.with_thresholds({c: own["threshold"] for c, own in expected.items()}), expected


def _filters(what: tuple[str, ...], unit: float, fixed: PostProcessing) -> list[Rule]:
    first, grids = next(iter(fixed.by_class.values())), [FILTERS[n] for n in FILTERS if n in what]
    if grids and fixed.user_parts:
        grid = part_class(first.filter, "filter").grid
        if unknown := grid.keys() - first.options.keys():
            raise UserError(f"the grid of {first.filter} has {min(unknown)}, which is no option")
        tried = (dict(zip(grid, values, strict=True)) for values in product(*grid.values()))
        return [replace(first, options={**first.options, **values}) for values in tried]
    return [
        Rule(first.threshold, kind, round(size * unit, 6), depth)
        for sizes, kinds in grids
        for size, (kind, depth) in product(sizes, kinds)
    ]


def _merit(
    metrics: list[Metric], reference: Reference, events: pd.DataFrame, detections: Detections
) -> np.ndarray:
    """(classes,): their sum, in which higher is better. An undefined class takes the mean."""
    merit = np.zeros(len(reference.classes))
    for metric in metrics:
        figures = metric.by_class(reference, events, detections.scores)
        figures = np.where(np.isnan(figures), np.nanmean(figures), figures)
        merit += figures if metric.higher_is_better else -figures
    return merit


def _counts(
    reference: Reference, detections: Detections, thresholds: np.ndarray, collar: Collar
) -> np.ndarray:
    """Hits, false alarms and misses under each row of (rows, classes) thresholds."""
    if detections.frames:
        return collar_curve(reference, detections.frames, thresholds, collar).counts
    found = map(detections.above, thresholds)
    return np.array([event_counts(reference, events, collar).sum(0) for events in found])


def _shrunk(figures: np.ndarray, events: np.ndarray) -> np.ndarray:
    """Pull (..., classes) towards their mean, in which no class outweighs `PRIOR_EVENTS`."""
    mean = np.average(
        np.nan_to_num(figures), axis=-1, weights=events.clip(max=PRIOR_EVENTS), keepdims=True
    )
    trust = np.where(events < LEAST_EVENTS, 0, events / (events + PRIOR_EVENTS))
    return trust * np.nan_to_num(figures) + (1 - trust) * mean
