"""From changes of hits and cost to each class's ROC, the PSD-ROC, and the areas under them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numba import njit

from sed.scoring.settings import PsdsSettings
from sed.scoring.sweep import Changes

Curve = tuple[np.ndarray, np.ndarray]  # A staircase: the rate per hour and height of each step.


@dataclass(frozen=True)
class ClassRoc:
    """`rates[row, k]` is the least effective false-positive rate that gives k + 1 hits."""

    rates: np.ndarray
    events: np.ndarray  # (rows,): how many hits there could be.

    def curve(self, row: int, max_efpr: float) -> Curve:
        rates = self.rates[row, : np.searchsorted(self.rates[row], max_efpr)]
        return rates, np.arange(1, len(rates) + 1) / self.events[row]


@dataclass(frozen=True)
class PsdRoc:
    """Each class's ROC under each row of recording weights. Row 0 is the set as it is."""

    classes: Sequence[ClassRoc]
    settings: PsdsSettings

    def curve(self, row: int = 0) -> Curve:
        """The mean true-positive rate, less alpha_st deviations, of the classes with events."""
        curves = [c.curve(row, self.settings.max_efpr) for c in self.classes if c.events[row]]
        if not curves:
            return np.zeros(0), np.zeros(0)
        rates = np.concatenate([rate for rate, _ in curves])
        order = np.argsort(rates, kind="stable")
        # Running sums, since a table of every class at every step is too big for many classes.
        mean, mean_square = (
            np.concatenate([np.diff(tpr**power, prepend=0) for _, tpr in curves])[order].cumsum()
            / len(curves)
            for power in (1, 2)
        )
        deviation = np.sqrt(np.maximum(np.round(mean_square - mean**2, 13), 0))
        return rates[order], np.maximum(mean - self.settings.alpha_st * deviation, 0)

    def area(self, curve: Curve) -> float:
        rates, heights = curve
        widths = np.diff(rates, append=self.settings.max_efpr)
        return round(float(widths @ heights) / self.settings.max_efpr, 12)

    def scores(self) -> np.ndarray:
        return np.array([self.area(self.curve(row)) for row in range(len(self.classes[0].events))])

    def class_scores(self) -> np.ndarray:
        return np.array([self.area(c.curve(0, self.settings.max_efpr)) for c in self.classes])


@njit(cache=True, nogil=True)
def level_bands(level: np.ndarray, bands: int) -> np.ndarray:
    """Number each level's band, from the top. Bands follow a float's bits, so suit any scale."""
    keys = (level + 0.0).view(np.int64)  # Adding zero turns -0.0 into 0.0.
    for i in range(len(keys)):
        keys[i] = (keys[i] ^ (keys[i] >> 63 & 0x7FFFFFFFFFFFFFFF)) >> 2
    top, bottom, shift = keys.max(), keys.min(), 0
    while (top - bottom) >> shift >= bands:
        shift += 1
    for i in range(len(keys)):
        keys[i] = (top - keys[i]) >> shift
    return keys


@njit(cache=True, nogil=True)
def within_budget(changes: Changes, budget: float) -> Changes:
    """Sum up each band of levels in which the cost cannot fall to `budget`.

    Most thresholds give far too many false positives to matter; this saves sorting them.
    """
    bands = 1 << 14
    band = level_bands(changes.level, bands)
    cost, savings, level = np.zeros((3, bands))
    hits = np.zeros(bands, np.int32)
    for i, b in enumerate(band):
        cost[b] += changes.cost[i]
        savings[b] += min(changes.cost[i], 0.0)
        hits[b] += changes.hits[i]
        level[b] = changes.level[i]
    hopeless = np.cumsum(cost) - cost + savings > budget
    kept = np.flatnonzero(~hopeless[band])
    summed = np.flatnonzero(hopeless & ((cost != 0) | (hits != 0)))
    return Changes(
        np.concatenate((changes.level[kept], level[summed])),
        np.zeros(len(kept) + len(summed), np.int32),
        np.concatenate((changes.hits[kept], hits[summed])),
        np.concatenate((changes.cost[kept], cost[summed])),
    )


@njit(cache=True, nogil=True)
def cheapest_costs(changes: Changes, weights: np.ndarray, most_hits: int) -> np.ndarray:
    """The least cost of a threshold with at least k hits: (rows, k). Levels must be falling."""
    level, recording, hits, cost = changes
    cheapest = np.full((len(weights), most_hits + 1), np.inf)
    for row in range(len(weights)):
        weight, best = weights[row], cheapest[row]
        total_hits, total_cost = 0, 0.0
        for i in range(len(level)):
            total_hits += weight[recording[i]] * hits[i]
            total_cost += weight[recording[i]] * cost[i]
            if i + 1 == len(level) or level[i + 1] != level[i]:
                best[total_hits] = min(best[total_hits], total_cost)
        for k in range(most_hits - 1, -1, -1):
            best[k] = min(best[k], best[k + 1])
    return cheapest


def class_roc(
    changes: Changes, events: np.ndarray, seconds: np.ndarray, weights: np.ndarray, max_efpr: float
) -> ClassRoc:
    """`events` and `seconds` are per recording; `weights` is (rows, recordings)."""
    hours, totals = weights @ seconds / 3600, weights @ events
    if len(changes.level) and (weights == 1).all():
        changes = within_budget(changes, max_efpr * hours[0])
    order = np.argsort(changes.level)[::-1]
    falling = Changes(*(column[order] for column in changes))
    rates = np.maximum(cheapest_costs(falling, weights, totals.max())[:, 1:], 0) / hours[:, None]
    return ClassRoc(rates[:, (rates < max_efpr).any(axis=0)], totals)
