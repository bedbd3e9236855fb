"""One set's results: its metrics, their intervals, and cautions where the set is too small."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from sed.scoring.bootstrap import (
    BIAS_MARGIN,
    CONFIDENCE_LEVEL,
    Support,
    corrected_total,
    interval,
    less_bias,
    resampling_weights,
)
from sed.scoring.f_scores import Tally, f_scores
from sed.scoring.psds import PsdRoc, resampled_scores
from sed.scoring.ranking import class_mean
from sed.scoring.reference import Reference

LEAST_RECORDINGS = 20
LEAST_ITEMS = 20
LEAST_FALSE_POSITIVES = 10  # That a class may have within PSDS's range of rates.


class Caution(NamedTuple):
    reason: str  # As results.json gives it for a metric.
    note: str  # A clause of `too_small_notes`.


def too_small_notes(cautions: Iterable[Caution]) -> list[str]:
    """One sentence, however many figures it is about."""
    clauses = "; ".join(dict.fromkeys(caution.note for caution in cautions))
    return [f"The set is too small for the figures marked †: {clauses}."] if clauses else []


def support_cautions(support: Support) -> list[Caution]:
    cautions, noun = [], support.noun
    if support.recordings < LEAST_RECORDINGS:
        note = f"it has {support.recordings} recordings with labels, and needs {LEAST_RECORDINGS}"
        cautions.append(Caution("few recordings", note))
    items = support.class_items
    # The bias of an average over classes follows the mean of 1 / n, which rare classes rule.
    if items.any() and np.mean(1 / items) > 1.000001 / LEAST_ITEMS:
        note = f"it has {items.sum()} {noun}, and needs {LEAST_ITEMS}"
        if len(items) > 1:
            note = (
                f"{(items < LEAST_ITEMS).sum()} of {len(items)} classes have fewer than "
                f"{LEAST_ITEMS} {noun}, which biases averages over classes"
            )
        cautions.append(Caution(f"few {noun}", note))
    return cautions


def duration_cautions(seconds: float, max_efpr: float) -> list[Caution]:
    needed = 3600 * LEAST_FALSE_POSITIVES / max_efpr
    if seconds >= needed:
        return []
    note = (
        f"PSDS needs {needed / 60:.3g} minutes, since in {seconds:,.0f} s one false positive "
        f"counts as {3600 / seconds:.0f} an hour, and its curve ends at {max_efpr:g}"
    )
    return [Caution("little audio", note)]


def partial_notes(reference: Reference) -> list[str]:
    known = f"{len(reference.recordings)} of {len(reference.durations)} recordings"
    if reference.seconds.all():
        shares = reference.class_seconds / sum(reference.durations.values())
        spread = dict.fromkeys(f"{100 * share:.3g}%" for share in (shares.min(), shares.max()))
        known += f", and for a class {' to '.join(spread)} of the audio"
    notes = [f"Only the annotated ranges are scored: they are in {known}."]
    if checks := reference.spot_checks.sum():
        notes.append(
            f"Nothing is known around {checks} of the {len(reference.merged)} events, as with "
            "accepted detections. They cannot show what a model misses or how often it raises a "
            "false alarm, so set each figure beside the trivial detector's."
        )
    return notes


class Scorecard:
    """Each metric has a value for every row of `weights`: the set itself, then each resample.

    `corrected` has the resamples less the metric's bias, and `trivial` what a system scores
    without listening.
    """

    def __init__(self, recordings: int, classes: Sequence[str], resamples: int = 0) -> None:
        self.classes = list(classes)
        self.resamples = resamples
        self.weights = resampling_weights(recordings, resamples)
        self.values: dict[str, np.ndarray] = {}
        self.corrected: dict[str, np.ndarray] = {}
        self.intervals: dict[str, list[float]] = {}
        self.cautions: dict[str, list[Caution]] = {}
        self.trivial: dict[str, float] = {}
        self.per_class: dict[str, np.ndarray] = {}
        self.rocs: dict[str, PsdRoc] = {}
        self.protocol: dict[str, Any] = {"recordings": recordings}
        self.notes: list[str] = []

    @classmethod
    def of(cls, reference: Reference, resamples: int = 0) -> Self:
        """`weights` has a column for each region. Those of one recording are drawn together."""
        card = cls(len(reference.recordings), reference.classes, resamples)
        if reference.regions is not None:
            card.weights = np.asfortranarray(card.weights[:, reference.source])
            card.protocol["annotated_ranges"] = len(reference.regions)
            card.notes += partial_notes(reference)
        return card

    def add(
        self, name: str, rows: np.ndarray, support: Support, corrected: np.ndarray | None = None
    ) -> None:
        self.values[name] = rows
        self.cautions[name] = support_cautions(support)
        if self.resamples:
            self.corrected[name] = corrected_total(rows) if corrected is None else corrected
            ceiling = np.inf if "error_rate" in name else 1.0
            self.intervals[name] = interval(rows, self.corrected[name], support.recordings, ceiling)

    def add_class_mean(
        self, name: str, values: np.ndarray, support: Support, by_class: bool = True
    ) -> None:
        """`values` is (rows, C), with NaN for the classes to leave out."""
        rows, corrected = class_mean(values), None
        if self.resamples:
            # Class by class, since resamples that lack a rare class would hide its bias.
            shift = class_mean(class_mean((values[1:] - values[0]).T)[np.isfinite(values[0])])
            scale = support.bias_scale
            corrected = less_bias(rows, BIAS_MARGIN * scale * shift, scale)
        self.add(name, rows, support, corrected)
        if by_class:
            self.per_class[name] = values[0]

    def add_tally(self, family: str, tally: Tally, support: Support) -> None:
        counts = np.tensordot(self.weights.astype(float), tally.counts.astype(float), 1)
        true = counts[..., 0] + counts[..., 2]
        micro = f_scores(counts.sum(axis=1))
        for name, values in f_scores(counts).items():
            self.add_class_mean(f"{family}_{name}", np.where(true > 0, values, np.nan), support)
            self.add(f"{family}_{name}_micro", micro[name], support.pooled())
        if tally.substitutions is not None:
            name, errors = f"{family}_error_rate", counts[..., 1] + counts[..., 2]
            self.add_class_mean(name, errors / np.where(true > 0, true, np.nan), support)
            overall = errors.sum(axis=1) - self.weights @ tally.substitutions
            self.add(f"{name}_micro", overall / np.maximum(true.sum(axis=1), 1), support.pooled())

    def add_roc(self, name: str, roc: PsdRoc, reference: Reference) -> None:
        self.rocs[name], support = roc, reference.support
        rows, corrected = np.array([roc.score()]), None
        if self.resamples:
            resampled, corrected = resampled_scores(roc, support.bias_scale)
            rows = np.append(rows, resampled)
        self.add(name, rows, support, corrected)
        has_events = np.array([own.events[0] > 0 for own in roc.classes])
        seconds = reference.class_seconds.min(initial=reference.seconds.sum(), where=has_events)
        self.cautions[name] += duration_cautions(seconds, roc.settings.max_efpr)
        self.per_class[name] = np.where(has_events, roc.class_scores(), np.nan)

    def draws(self, name: str) -> np.ndarray:
        """A metric as `paired_interval` takes it."""
        rows = self.values[name]
        return np.stack([rows, np.append(rows[0], self.corrected[name])])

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
        if self.resamples:
            results["intervals"] = self.intervals
            protocol["bootstrap"] = {"resamples": self.resamples, "level": CONFIDENCE_LEVEL}
        cautions = {name: own for name, own in self.cautions.items() if own}
        notes = too_small_notes(caution for own in cautions.values() for caution in own)
        return results | {
            "trivial": {name: self.trivial[name] for name in self.values if name in self.trivial},
            "too_small": {name: [c.reason for c in own] for name, own in cautions.items()},
            "protocol": protocol,
            "notes": [*self.notes, *notes],
        }
