"""Collects metrics and their bootstrap intervals into one set's results object."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sed.errors import UserError
from sed.scoring.counts import Tally
from sed.scoring.ranking import class_mean
from sed.scoring.roc import PsdRoc

CONFIDENCE_LEVEL = 0.95
MAX_RESAMPLES = 10_000


def resampling_weights(recordings: int, resamples: int) -> np.ndarray:
    """How often each resample draws each recording, after a row of ones: (1 + resamples, N).

    The seed is fixed, so two systems scored on one set meet the same resamples and can be paired.
    """
    if resamples > MAX_RESAMPLES:
        raise UserError(f"{resamples} resamples is over the limit of {MAX_RESAMPLES}: use fewer")
    weights = np.ones((1 + resamples, recordings), np.int32)
    generator = np.random.RandomState(0)  # Unlike Generator's, its stream never changes.
    for row in weights[1:]:
        row[:] = np.bincount(generator.randint(recordings, size=recordings), minlength=recordings)
    return weights


def interval(resampled: np.ndarray) -> list[float]:
    tail = (1 - CONFIDENCE_LEVEL) / 2
    return np.quantile(resampled, [tail, 1 - tail]).tolist()


def f_scores(counts: np.ndarray) -> dict[str, np.ndarray]:
    """From (..., 3) true positives, false positives and false negatives. 0 / 0 is 0."""
    hits, false, missed = np.moveaxis(counts, -1, 0)
    return {
        "f1": 2 * hits / np.maximum(2 * hits + false + missed, 1),
        "precision": hits / np.maximum(hits + false, 1),
        "recall": hits / np.maximum(hits + missed, 1),
    }


class Scorecard:
    """Each metric has a value for every row of `weights`: the set itself, then each resample."""

    def __init__(self, recordings: int, classes: Sequence[str], resamples: int = 0) -> None:
        self.classes = list(classes)
        self.weights = resampling_weights(recordings, resamples)
        self.values: dict[str, np.ndarray] = {}
        self.per_class: dict[str, np.ndarray] = {}
        self.rocs: dict[str, PsdRoc] = {}
        self.protocol: dict[str, Any] = {"recordings": recordings}
        self.notes: list[str] = []

    def add_class_mean(self, name: str, values: np.ndarray) -> None:
        """`values` is (rows, C), with NaN for the classes to leave out."""
        self.values[name] = class_mean(values)
        self.per_class[name] = values[0]

    def add_tally(self, family: str, tally: Tally) -> None:
        counts = np.tensordot(self.weights.astype(float), tally.counts.astype(float), 1)
        true = counts[..., 0] + counts[..., 2]
        micro = f_scores(counts.sum(axis=1))
        for name, values in f_scores(counts).items():
            self.add_class_mean(f"{family}_{name}", np.where(true > 0, values, np.nan))
            self.values[f"{family}_{name}_micro"] = micro[name]
        if tally.substitutions is not None:
            errors = counts[..., 1] + counts[..., 2]
            self.add_class_mean(f"{family}_error_rate", errors / np.where(true > 0, true, np.nan))
            overall = errors.sum(axis=1) - self.weights @ tally.substitutions
            self.values[f"{family}_error_rate_micro"] = overall / np.maximum(true.sum(axis=1), 1)

    def add_roc(self, name: str, roc: PsdRoc) -> None:
        self.rocs[name] = roc
        self.values[name] = roc.scores()
        has_events = [own.events[0] > 0 for own in roc.classes]
        self.per_class[name] = np.where(has_events, roc.class_scores(), np.nan)

    def results(self) -> dict[str, Any]:
        """The set's object in results.json. A class has only the figures defined for it."""
        results: dict[str, Any] = {name: float(rows[0]) for name, rows in self.values.items()}
        results["per_class"] = {
            label: {
                name: values[column].item()
                for name, values in self.per_class.items()
                if np.isfinite(values[column])
            }
            for column, label in enumerate(self.classes)
        }
        protocol = dict(self.protocol)
        if len(self.weights) > 1:
            results["intervals"] = {name: interval(rows[1:]) for name, rows in self.values.items()}
            protocol["bootstrap"] = {"resamples": len(self.weights) - 1, "level": CONFIDENCE_LEVEL}
        return results | {"protocol": protocol, "notes": self.notes}
