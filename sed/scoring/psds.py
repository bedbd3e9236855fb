"""The polyphonic sound detection score (Bilen et al. 2020; exact form, Ebbers et al. 2022).

From the changes of hits and cost come each class's ROC, the PSD-ROC, and the areas under them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from sed.formats.scores import FrameScores
from sed.intervals import Intervals
from sed.scoring.bootstrap import BIAS_MARGIN, less_bias
from sed.scoring.compiling import njit
from sed.scoring.f_scores import add_shares, intersection_verdicts
from sed.scoring.reference import Reference
from sed.scoring.settings import PSDS1, PsdsSettings
from sed.scoring.sweep import Changes, Track
from sed.scoring.tracks import Sweeper, Tracks, for_each_class, frame_tracks

MOST_BANDS = 1 << 14
Curve = tuple[np.ndarray, np.ndarray]  # A staircase: the rate per hour and height of each step.
POINTS = 100  # The rates at which the resamples' curves are read.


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
    """Makes each class's ROC under (rows, regions) `weights`."""

    def __init__(self, reference: Reference, weights: np.ndarray) -> None:
        self.draws = np.ascontiguousarray(weights.T)
        self.most_draws = self.draws.max(axis=1)
        # A resample may draw no region of a class, and then has none of its events either.
        self.hours = reference.class_totals(weights * reference.seconds).T.clip(1e-9) / 3600

    def __call__(
        self, label: int, changes: Changes, events: np.ndarray, max_efpr: float
    ) -> ClassRoc:
        """`events` is the class's count in each region."""
        holders, budgets = np.flatnonzero(events), max_efpr * self.hours[label]
        totals = events[holders] @ self.draws[holders]
        if len(budgets) == 1 and len(changes.level) > 100:
            changes = within_budget(changes, budgets[0])
        order = np.argsort(changes.level)[::-1]
        falling = Changes(*(column[order] for column in changes))
        costs = cheapest_costs(falling, self.draws, self.most_draws, budgets, totals.max())
        rates = np.maximum(costs[:, 1:], 0) / self.hours[label, :, None]
        return ClassRoc(np.ascontiguousarray(rates[:, (rates < max_efpr).any(axis=0)]), totals)


def trigger_costs(reference: Reference, alpha_ct: float) -> np.ndarray:
    """How many false positives a cross-trigger is worth: (detected class, sounding class).

    It is one row broadcast, where every class is known over the same audio.
    """
    truth, classes = reference.sounding, len(reference.classes)
    lengths = truth.total(truth.length)
    if reference.regions is None:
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
    """Each scenario's ROC over every threshold. `weights` is (rows, regions)."""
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


def operating_point(reference: Reference, found: Intervals, settings: PsdsSettings) -> np.ndarray:
    """The hits and the cost of one set of merged detections: (2, regions, C)."""
    truth = reference.merged
    hit, false = intersection_verdicts(truth, found, settings.dtc, settings.gtc)
    alarms, sounding = found[false], reference.sounding
    alarm, true, shared = alarms.classless().overlaps(sounding.classless())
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
    reference: Reference, points: Sequence[Intervals], settings: PsdsSettings, weights: np.ndarray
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


@njit(cache=True, nogil=True)
def add_heights(
    rates: np.ndarray, events: np.ndarray, grid: np.ndarray, powers: np.ndarray
) -> np.ndarray:
    """Add one class's true-positive rates, and their squares, to the (2, rows, points) `powers`.

    Returns how they move from row 0 to the resamples that have the class: the mean shift and the
    variance, (2, points).
    """
    heights, moved = np.zeros((len(events), len(grid))), np.zeros((2, len(grid)))
    for row in np.flatnonzero(events):
        hits, step = 0, 1 / events[row]
        for point in range(len(grid)):
            while hits < rates.shape[1] and rates[row, hits] <= grid[point]:
                hits += 1
            height = heights[row, point] = hits * step
            powers[0, row, point] += height
            powers[1, row, point] += height**2
            moved[0, point] += height - heights[0, point]
            moved[1, point] += (height - heights[0, point]) ** 2
    moved /= max(int(np.count_nonzero(events)) - 1, 1)
    moved[1] -= moved[0] ** 2
    return moved


def resampled_scores(roc: PsdRoc, bias_scale: float) -> tuple[np.ndarray, np.ndarray]:
    """The score of each resample, as it is and less the bias: two arrays of (resamples,).

    The mean ROC is too high, since each threshold is chosen on the set that scores it. The
    variance across classes is too high by each class's own sampling variance. That excess adds to
    the variance, not to the deviation, so it is taken out before the square root.
    """
    settings, scored = roc.settings, [own for own in roc.classes if own.events[0]]
    grid = (np.arange(POINTS) + 0.5) * settings.max_efpr / POINTS
    powers, moved = np.zeros((2, len(roc.classes[0].events), POINTS)), np.zeros((2, POINTS))
    for own in scored:
        moved += add_heights(own.rates, own.events, grid, powers) / len(scored)
    mean, square = powers / np.sum([own.events > 0 for own in roc.classes], axis=0).clip(1)[:, None]
    variance = square - mean**2
    noise = bias_scale * (moved[1] - mean[1:].var(axis=0)).clip(0)

    def area(mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
        return (mean - settings.alpha_st * np.sqrt(variance.clip(0))).clip(0, 1).mean(axis=1)

    return area(mean, variance)[1:], area(
        less_bias(mean, BIAS_MARGIN * moved[0], bias_scale), less_bias(variance, noise, bias_scale)
    )
