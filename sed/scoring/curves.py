"""What each threshold gives, and the operating point for a precision or a rate of false alarms."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sed.errors import UserError
from sed.formats.scores import FrameScores
from sed.formats.text import a_few
from sed.intervals import Intervals, runs_above
from sed.scoring.bootstrap import TAIL
from sed.scoring.compiling import njit
from sed.scoring.f_scores import match_events, stack_counts
from sed.scoring.reference import Reference
from sed.scoring.settings import DEFAULT_COLLAR, Collar, PsdsSettings, Settings
from sed.scoring.sweep import Changes, Track, sweep_class
from sed.scoring.tracks import Sweeper, for_each_class, frame_tracks, ordered_scores

log = logging.getLogger(__name__)
THRESHOLDS = np.arange(1, 1001) / 1000
CHOICE = (
    "threshold",
    "precision",
    "recall",
    "false_alarms",
    "detections",
    "events",
    "hours",
    "low",
    "high",
)
NEARLY = 0.9  # Of the hours that an interval is for.
CRITERIA = PsdsSettings(Settings.intersection_dtc, Settings.intersection_gtc)


@dataclass(frozen=True)
class ThresholdCurve:
    """What each of some thresholds gives, under any criterion.

    `counts` is (*thresholds.shape, 3): hits, false alarms and misses. Under the intersection
    criterion several `detections` may make one hit. The class is known for `seconds`.
    """

    thresholds: np.ndarray
    counts: np.ndarray
    detections: np.ndarray
    seconds: np.ndarray | float

    def columns(self) -> dict[str, np.ndarray]:
        (hits, false, missed), detections = np.moveaxis(self.counts, -1, 0), self.detections
        events = (hits + missed).astype(np.int64)
        return {
            "threshold": self.thresholds,
            "precision": (detections - false) / np.where(detections > 0, detections, np.nan),
            "recall": hits / np.where(events > 0, events, np.nan),
            "false_alarms": per_hour(false, self.seconds),
            "detections": detections.astype(np.int64),
            "events": events,
        }


def per_hour(counts: np.ndarray, seconds: np.ndarray | float) -> np.ndarray:
    """NaN where no time is known."""
    return counts * 3600 / np.where(seconds, seconds, np.nan)


def swept(sweep: Sweeper, label: int, track: Track) -> tuple[Changes, Changes]:
    """How the hits and false alarms change with the threshold, and how the detections do."""
    no_triggers = np.zeros(len(sweep.counts))
    # Against no events, every detection costs 1.
    nothing = sweep.table[:0], np.zeros_like(sweep.starts)
    every = sweep_class(track, *nothing, label, (1.0, 1.0, 1.0), no_triggers)
    return sweep(label, track, CRITERIA, no_triggers), every


def totals(changes: Changes) -> list[np.ndarray]:
    """The hits and the cost above each of `THRESHOLDS`."""
    passed = np.searchsorted(THRESHOLDS, changes.level)
    steps = (np.bincount(passed, own, len(THRESHOLDS) + 1) for own in (changes.hits, changes.cost))
    return [own[::-1].cumsum()[::-1][1:] for own in steps]


def intersection_curve(
    changes: Changes, every: Changes, events: int, seconds: float
) -> ThresholdCurve:
    """One class's. Under a collar, the right sound with loose edges would be a false alarm."""
    (hits, false), (_, detections) = totals(changes), totals(every)
    counts = np.column_stack([hits, false, events - hits])
    return ThresholdCurve(THRESHOLDS, counts, detections, seconds)


def threshold_curves(reference: Reference, scores: Mapping[str, FrameScores]) -> pd.DataFrame:
    """A row for each class and each threshold from 0.001 to 1. `false_alarms` are per hour.

    Precision is NaN where nothing is detected, and recall for a class without events.
    """
    sweep, seconds = Sweeper(reference), reference.class_seconds

    def curve_of(label: int, track: Track) -> dict[str, np.ndarray]:
        changes, events = swept(sweep, label, track), sweep.counts[label].sum()
        return intersection_curve(*changes, events, seconds[label]).columns()

    curves = for_each_class(reference, frame_tracks(reference, scores), curve_of)
    columns = {name: np.concatenate([own[name] for own in curves]) for name in curves[0]}
    return pd.DataFrame(
        {"event_label": pd.Index(reference.classes).repeat(len(THRESHOLDS))} | columns
    )


def inflation(false: np.ndarray, exposure: np.ndarray, variance: float) -> float:
    """How many false alarms count as one independent one, in foretelling as much audio again.

    `variance` is what their total would have if they were independent. They come in bursts, which
    shows in their counts by recording, and the new audio has as much chance in it as this has.
    """
    residuals = false - exposure * false.sum() / exposure.sum()
    observed = np.sum(residuals**2) * len(false) / max(len(false) - 1, 1)
    return 2 * max(observed / variance, 1) if variance else 2


def rate_interval(false: np.ndarray, hours: np.ndarray) -> tuple[float, float]:
    """From the negative binomial, which foretells one Poisson count from another. By recording."""
    from scipy.stats import nbinom  # Slow to import, and `score` does not need it.

    size = inflation(false, hours, false.sum())
    shape = false.sum() / (size - 1)
    low = nbinom.ppf(TAIL, shape, 1 / size) if shape else 0
    return low / hours.sum(), nbinom.ppf(1 - TAIL, shape + 1, 1 / size) / hours.sum()


def precision_interval(false: np.ndarray, detections: np.ndarray) -> tuple[float, float]:
    """Clopper and Pearson's interval, widened. Both arrays are by recording."""
    from scipy.special import betaincinv

    wrong, right = false.sum(), detections.sum() - false.sum()
    size = inflation(false, detections, wrong * right / detections.sum())
    wrong, right = wrong / size, right / size
    high = betaincinv(right + 1, wrong, 1 - TAIL) if wrong else 1.0
    return betaincinv(right, wrong + 1, TAIL), high


def choose_thresholds(
    reference: Reference,
    scores: Mapping[str, FrameScores],
    *,
    precision: float | None = None,
    false_alarms: float | None = None,
    present: Mapping[str, float] | None = None,
) -> pd.DataFrame:
    """Each class's threshold of best recall, for a least precision or most false alarms an hour.

    Returns that row of `threshold_curves` for each class, with `low` and `high`: a 95% interval
    for the wanted figure on at least as many `hours` of new audio of the same kind. The row is NaN
    for a class that no threshold gives the precision, or whose annotated ranges are so short that
    one false alarm is over the rate. Events with nothing known around them are left out. A class
    without events shows no gain from a lower threshold, and stays at or above its `present` one.
    """
    if (precision is None) == (false_alarms is None):
        raise UserError("a threshold has one purpose: give a precision or a false-alarm rate")
    if not (0 < precision <= 1 if precision is not None else (false_alarms or 0) >= 0):
        raise UserError("a precision is above 0 and up to 1, and a false-alarm rate is 0 or more")
    names = pd.Index(reference.classes, name="event_label")
    if (rest := reference.without_spot_checks()) is None:
        return pd.DataFrame(np.nan, names, CHOICE)
    reference, sweep = rest, Sweeper(rest)

    def choose(label: int, track: Track) -> dict[str, float]:
        both, seconds = swept(sweep, label, track), reference.class_seconds[label]
        figures = intersection_curve(*both, sweep.counts[label].sum(), seconds).columns()
        if precision is not None:
            allowed = figures["precision"] >= precision
        elif reference.regions is not None and seconds * (false_alarms or 0) < 3600:
            return {}
        else:  # At low thresholds detections run together, so that fewer are counted again.
            allowed = np.maximum.accumulate(figures["false_alarms"][::-1])[::-1] <= false_alarms
            if not figures["events"][0]:  # No recall shows where they have run together.
                allowed[: figures["detections"].argmax()] = False
                allowed &= (present or {}).get(names[label], 0) <= THRESHOLDS
        if not allowed.any():
            return {}
        best = np.where(allowed, np.nan_to_num(figures["recall"]), -1).argmax()
        hours = reference.seconds * reference.known[:, label] / 3600
        counts = [
            np.bincount(own.recording, own.cost * (own.level > THRESHOLDS[best]), len(hours))
            for own in both
        ]
        totals = reference.by_recording(np.column_stack([*counts, hours]))
        false, detections, hours = totals[totals[:, -1] > 0].T
        low, high = (
            precision_interval(false, detections) if precision else rate_interval(false, hours)
        )
        row = {name: own[best] for name, own in figures.items()}
        return row | {"hours": hours.sum(), "low": low, "high": high}

    rows = for_each_class(reference, frame_tracks(reference, scores), choose)
    return pd.DataFrame(rows, names, CHOICE, float)


def expected_figures(
    reference: Reference,
    scores: Mapping[str, FrameScores],
    present: Mapping[str, float],
    precision: float | None,
    false_alarms: float | None,
) -> dict[str, dict[str, Any]]:
    """`choose_thresholds` as a model stores it, for those of `present` that get a threshold."""
    figure, target = ("precision", precision) if precision else ("false_alarms", false_alarms)
    chosen = choose_thresholds(reference, scores, present=present, **{figure: target}).round(4)
    chosen = chosen[chosen.index.isin(list(present))]
    if off := list(chosen.index[chosen["threshold"] >= 1]):
        log.warning(
            "warning: switched off, as no threshold below 1 meets the target: %s", a_few(off, 10)
        )
    if unreached := list(chosen.index[chosen["threshold"].isna()]):
        reason = "too little audio is annotated to measure that rate"
        if precision:
            reason = "no threshold gives that precision in audio that was listened through"
        log.warning("The threshold stays as it is for %s: %s", a_few(unreached), reason)
    return {
        str(label): {"figure": figure, "target": target} | row.dropna().to_dict()
        for label, row in chosen.dropna(subset="threshold").iterrows()
    }


def beside_expected(
    expected: Mapping[str, Mapping[str, Any]], reference: Reference, curves: pd.DataFrame
) -> dict[str, dict[str, Any]]:
    """Each class's `expected_figures`, with what its threshold gives on another set as `here`.

    `within` is None where that set is too short for the interval to speak of it.
    """
    hours = dict(zip(reference.classes, reference.class_seconds / 3600, strict=True))
    rows, found = curves.set_index(["event_label", "threshold"]), {}
    for label, own in expected.items():
        if (place := (label, own["threshold"])) in rows.index:
            here = float(rows.at[place, own["figure"]])
            comparable = not np.isnan(here) and hours[label] >= NEARLY * own["hours"]
            within = own["low"] <= round(here, 4) <= own["high"] if comparable else None
            found[label] = {**own, "here": None if np.isnan(here) else here, "within": within}
    return found


@njit(cache=True, nogil=True)
def add_run_counts(values: np.ndarray, thresholds: np.ndarray, counts: np.ndarray) -> None:
    """Count the runs of (frames, C) scores above each row of (rows, C) thresholds."""
    before = np.full(values.shape[1], -np.inf)
    for frame in values:
        now = frame.astype(np.float64)
        for row in range(len(thresholds)):
            least, runs = thresholds[row], counts[row]
            for label in range(len(now)):
                runs[label] += (now[label] > least[label]) & (before[label] <= least[label])
        before = now


def collar_curve(
    reference: Reference,
    scores: Mapping[str, FrameScores],
    thresholds: np.ndarray,
    collar: Collar = DEFAULT_COLLAR,
) -> ThresholdCurve:
    """The event criterion under each row of (rows, C) thresholds.

    Only a class that a recording has can be matched there. The other detections, which with many
    classes are nearly all, are counted and never listed.
    """
    truth, tables = reference.spans, ordered_scores(reference, scores)
    detected = np.zeros(thresholds.shape, np.int64)
    for table, known in zip(tables, reference.known, strict=True):
        least = thresholds if reference.regions is None else np.where(known, thresholds, np.inf)
        add_run_counts(np.ascontiguousarray(table.values), least, detected)
    # The cells with events are laid end to end, each closed by a frame that no threshold passes.
    recording, label = np.divmod(np.unique(truth.cell), truth.shape[1])
    cells = [(tables[r], c) for r, c in zip(recording, label, strict=True)]
    times = np.concatenate([[], *(table.times for table, _ in cells)])
    values = np.concatenate([[], *(v for t, c in cells for v in (t.values[:, c], [-np.inf]))])
    cell = np.repeat(np.arange(len(cells)), [len(table.times) for table, _ in cells])
    names = truth.recordings, truth.classes
    hits, frames = np.zeros_like(detected), np.arange(len(values) + 1)
    for row, least in enumerate(thresholds):
        runs = runs_above(values[:, None], least[label[cell], None], frames)
        first, stop = runs[:, :2].T.astype(np.int64)
        own = cell[first]
        found = Intervals(recording[own], label[own], times[first], times[stop], *names)
        matched = match_events(truth, found, collar) >= 0
        hits[row] = np.bincount(truth.label[matched], minlength=truth.shape[1])
    counts = stack_counts(hits, detected, np.bincount(truth.label, minlength=truth.shape[1]))
    return ThresholdCurve(thresholds, counts, detected, reference.class_seconds)
