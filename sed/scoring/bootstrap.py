"""Bootstrap intervals that allow for the bias of small test sets. See docs/scoring.md.

A metric that averages over classes is biased when each class has few events, and a resample is
biased once more. More classes narrow the resamples' spread but leave both biases, so the middle
95% of the resamples can miss the true value and even the estimate. An interval here spans the
spread of the resamples around the estimate, and around the estimate less its bias.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from sed.errors import UserError

CONFIDENCE_LEVEL = 0.95
TAIL = (1 - CONFIDENCE_LEVEL) / 2
MAX_RESAMPLES = 10_000
MOST_BIAS_SCALE = 4.0
# Resamples show the whole of a bias that falls as 1 / n. Those of average precision and of the
# ROC's steps fall more slowly, and in simulations resamples show as little as half of them.
BIAS_MARGIN = 2.0


def resampling_weights(recordings: int, resamples: int) -> np.ndarray:
    """How often each resample draws each recording, after a row of ones: (1 + resamples, N).

    The seed is fixed, so two systems scored on one set meet the same resamples and can be paired.
    A recording's column is contiguous, since the compiled loops update every row at once.
    """
    if resamples > MAX_RESAMPLES:
        raise UserError(f"{resamples} resamples is over the limit of {MAX_RESAMPLES}: use fewer")
    weights = np.ones((1 + resamples, recordings), np.int32, order="F")
    generator = np.random.RandomState(0)  # Unlike Generator's, its stream never changes.
    for row in weights[1:]:
        row[:] = np.bincount(generator.randint(recordings, size=recordings), minlength=recordings)
    return weights


@dataclass(frozen=True)
class Support:
    """How much of the reference a metric rests on. Classes that never occur are left out."""

    noun: str  # What its items are: events, tags or segments.
    recordings: int  # Those with an item.
    class_items: np.ndarray
    class_recordings: np.ndarray

    @classmethod
    def of(cls, items: np.ndarray, noun: str = "events") -> Self:
        """From the count of items in each recording and class: (recordings, C)."""
        holders = np.count_nonzero(items, axis=0)
        occurs = holders > 0
        return cls(noun, int(items.any(axis=1).sum()), items.sum(axis=0)[occurs], holders[occurs])

    def pooled(self) -> Self:
        """As a micro average sees it: one class."""
        items, holders = self.class_items.sum(keepdims=True), np.array([self.recordings])
        return replace(self, class_items=items, class_recordings=holders)

    @property
    def bias_scale(self) -> float:
        """The classes' sampling variance, and so their bias, over what resamples show of it.

        A class in n recordings has 1 / n of one recording's variance. Its resamples have
        (1 - 1 / n) E[1 / draws], which is none at n = 1, 0.29 at 2 and 3, and about 1 / n beyond.
        """
        n = self.class_recordings.clip(1)
        real, shown = (1 / n).sum(), np.minimum(1 / n, 0.29)[n > 1].sum()
        return float(real / max(shown, real / MOST_BIAS_SCALE)) if len(n) else 1.0


def deviations(rows: np.ndarray) -> np.ndarray:
    """The resamples of (1 + resamples, ...) rows, less their mean."""
    return rows[1:] - rows[1:].mean(axis=0)


def less_bias(rows: np.ndarray, bias: float | np.ndarray, scale: float = 1.0) -> np.ndarray:
    """The resamples, centred on the estimate less its bias, with `scale` times their variance."""
    return rows[0] - bias + np.sqrt(scale) * deviations(rows)


def corrected_total(rows: np.ndarray) -> np.ndarray:
    """For a figure of which nothing is known but its resamples: their mean shift is its bias."""
    return less_bias(rows, rows[1:].mean() - rows[0])


def t_quantile(degrees: float) -> float:
    from scipy.special import stdtrit  # Slow to import, and needed only with resamples.

    return float(stdtrit(degrees, 1 - TAIL))


def spanned(rows: np.ndarray, corrected: np.ndarray, recordings: int) -> tuple[float, float]:
    """The range of the middle resamples, both around the estimate and `corrected` for bias."""
    degrees = max(recordings - 1, 1)
    # Resamples of few recordings spread too little; this makes their range Student's interval.
    stretch = t_quantile(degrees) / t_quantile(np.inf) * np.sqrt(1 + 1 / degrees)
    ends = [rows[0]]
    for draws in rows[0] + deviations(rows), corrected:
        low, middle, high = np.quantile(draws, [TAIL, 0.5, 1 - TAIL])
        ends += [middle + stretch * (low - middle), middle + stretch * (high - middle)]
    return float(min(ends)), float(max(ends))


def interval(
    rows: np.ndarray, corrected: np.ndarray, recordings: int, ceiling: float = 1.0
) -> list[float]:
    """The interval of a metric that runs from 0 to `ceiling`.

    Resamples cannot show what the set lacks, so without errors they would not spread at all. The
    interval leaves room for the share of all recordings that a set of this size could have missed.
    """
    low, high = spanned(rows, corrected, recordings)
    estimate, unseen = float(rows[0]), 1 - TAIL ** (1 / max(recordings, 1))
    low = min(low, estimate * (1 - unseen))
    high = max(high, estimate + unseen * min(ceiling - estimate, 1))
    return [max(low, 0.0), max(min(high, ceiling), estimate)]


def paired_interval(
    system: np.ndarray, baseline: np.ndarray, recordings: int
) -> tuple[float, float]:
    """The interval of a difference between two systems' means over their runs.

    Each is (runs, 2, 1 + resamples): a run's rows, then its estimate and corrected resamples. What
    the runs' own spread adds is Welch's interval.
    """
    rows, corrected = system.mean(axis=0) - baseline.mean(axis=0)
    low, high = spanned(rows, corrected[1:], recordings)
    estimates = [runs[:, 0, 0] for runs in (system, baseline) if len(runs) > 1]
    variances = np.array([own.var(ddof=1) / len(own) for own in estimates])
    luck = 0.0
    if variances.any():
        degrees = variances.sum() ** 2 / np.sum(variances**2 / [len(own) - 1 for own in estimates])
        luck = t_quantile(degrees) * np.sqrt(variances.sum())
    return rows[0] - np.hypot(rows[0] - low, luck), rows[0] + np.hypot(high - rows[0], luck)
