"""From changes of hits and cost to each class's ROC, the PSD-ROC, and the areas under them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from sed.scoring.compiling import njit
from sed.scoring.reference import Reference
from sed.scoring.settings import PsdsSettings
from sed.scoring.sweep import Changes

MOST_BANDS = 1 << 14
Curve = tuple[np.ndarray, np.ndarray]  # A staircase: the rate per hour and height of each step.


@dataclass(frozen=True)
class ClassRoc:
    """`rates[row, k]` is the least effective false-positive rate that gives k + 1 hits."""

    rates: np.ndarray
    events: np.ndarray  # (rows,): how many hits there could be.

    def curve(self, max_efpr: float) -> Curve:
        rates = self.rates[0, : np.searchsorted(self.rates[0], max_efpr)]
        return rates, np.arange(1, len(rates) + 1) / self.events[0]


@dataclass(frozen=True)
class PsdRoc:
    """Each class's ROC under each row of recording weights. Row 0 is the set as it is."""

    classes: Sequence[ClassRoc]
    settings: PsdsSettings

    def curve(self) -> Curve:
        """The mean true-positive rate, less alpha_st deviations, of the classes with events."""
        curves = [c.curve(self.settings.max_efpr) for c in self.classes if c.events[0]]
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

    def score(self) -> float:
        return self.area(self.curve())

    def class_scores(self) -> np.ndarray:
        return np.array([self.area(c.curve(self.settings.max_efpr)) for c in self.classes])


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
    bands = min(len(changes.level) // 4, MOST_BANDS)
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
def cheapest_costs(
    changes: Changes, draws: np.ndarray, most_draws: np.ndarray, budgets: np.ndarray, most_hits: int
) -> np.ndarray:
    """The least cost of a threshold with at least k hits: (rows, k). Levels must be falling.

    `draws` is (recordings, rows), and `most_draws` its row maxima. Costs over a row's budget may be
    missed: changes wait, summed by recording, until some row could be within its budget.
    """
    level, recording, hits, cost = changes
    recordings, rows = draws.shape
    cheapest = np.full((rows, most_hits + 1), np.inf)
    total_hits, total_cost = np.zeros(rows, np.int32), np.zeros(rows)
    due_hits, due_cost = np.zeros(recordings, np.int32), np.zeros(recordings)
    waiting, is_waiting = np.empty(recordings, np.int32), np.zeros(recordings, np.bool_)
    count, improved = 0, False
    excess = 0.0  # Every row is over its budget by at least this much.
    for i, r in enumerate(recording):
        if not is_waiting[r]:
            waiting[count], is_waiting[r] = r, True
            count += 1
        excess += most_draws[r] * (min(due_cost[r] + cost[i], 0.0) - min(due_cost[r], 0.0))
        due_hits[r] += hits[i]
        due_cost[r] += cost[i]
        improved |= hits[i] > 0 or cost[i] < 0
        if not improved or excess > 0 or (i + 1 < len(level) and level[i + 1] == level[i]):
            continue
        for own in waiting[:count]:
            weight, more_hits, more_cost = draws[own], due_hits[own], due_cost[own]
            for row in range(rows):
                total_hits[row] += weight[row] * more_hits
                total_cost[row] += weight[row] * more_cost
            due_hits[own], due_cost[own], is_waiting[own] = 0, 0.0, False
        count, improved, excess = 0, False, np.inf
        for row in range(rows):
            excess = min(excess, total_cost[row] - budgets[row])
            cheapest[row, total_hits[row]] = min(cheapest[row, total_hits[row]], total_cost[row])
    for best in cheapest:
        for k in range(most_hits - 1, -1, -1):
            best[k] = min(best[k], best[k + 1])
    return cheapest


class RocMaker:
    """Makes each class's ROC under (rows, pieces) `weights`."""

    def __init__(self, reference: Reference, weights: np.ndarray) -> None:
        self.draws = np.ascontiguousarray(weights.T)
        self.most_draws = self.draws.max(axis=1)
        # A resample may draw no piece of a class, and then has none of its events either.
        self.hours = reference.class_totals(weights * reference.seconds).T.clip(1e-9) / 3600

    def __call__(
        self, label: int, changes: Changes, events: np.ndarray, max_efpr: float
    ) -> ClassRoc:
        """`events` is the class's count in each piece."""
        holders, budgets = np.flatnonzero(events), max_efpr * self.hours[label]
        totals = events[holders] @ self.draws[holders]
        if len(budgets) == 1 and len(changes.level) > 100:
            changes = within_budget(changes, budgets[0])
        order = np.argsort(changes.level)[::-1]
        falling = Changes(*(column[order] for column in changes))
        costs = cheapest_costs(falling, self.draws, self.most_draws, budgets, totals.max())
        rates = np.maximum(costs[:, 1:], 0) / self.hours[label, :, None]
        return ClassRoc(np.ascontiguousarray(rates[:, (rates < max_efpr).any(axis=0)]), totals)
