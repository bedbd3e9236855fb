"""Reviewed detections: a sample to check, the verdicts on it, and the precision that they show.

Most detections have a low confidence, and those of a rare sound that are right have a high one. So
thin bands of confidence get more than their share of the sample, and are weighted back afterwards.
"""

import numpy as np
import pandas as pd

from sed.annotations import rounding_of
from sed.events import COLUMNS, CONFIDENCE
from sed.intervals import Intervals
from sed.scoring.bootstrap import TAIL

EDGES = np.array([0, 0.2, 0.4, 0.6, 0.8, 1])  # Of the bands of confidence.
BANDS = len(EDGES) - 1
LEAST_VERDICTS = 5  # Above a threshold, for them to set it.


def excerpts(detections: pd.DataFrame, longest: float) -> pd.DataFrame:
    """Longer detections cut to their middle, as a verdict holds only for what was heard."""
    spare = ((detections["offset"] - detections["onset"] - longest) / 2).clip(lower=0)
    return detections.assign(
        onset=(detections["onset"] + spare).round(6), offset=(detections["offset"] - spare).round(6)
    )


def judge(detections: pd.DataFrame, verdicts: pd.DataFrame) -> pd.DataFrame:
    """The detections with a column `right`: the verdict on each or on its excerpt, or NaN.

    The verdicts are those of `Annotations`, under the detections' names. A file whose spans are
    mostly other ones is about another model's detections. Counting those that coincide would judge
    this model only where the two agree, and where it may have trained.
    """
    found, said, verdicts = _comparable(detections, verdicts)
    this, that, _ = found.overlaps(said)
    before, after = said.onset[that] - found.onset[this], found.offset[this] - said.offset[that]
    slack = rounding_of(said.length[that])
    same = (np.abs(before - after) < 2 * slack) & (before > -slack)
    matched = pd.Series(np.isin(np.arange(len(said)), that[same]))
    same &= matched.groupby(verdicts["file"].to_numpy()).transform("mean").to_numpy()[that] > 0.5
    # Verdicts on two excerpts of one detection must agree.
    votes = pd.Series(verdicts["right"].fillna(0.5).to_numpy(float)[that[same]])
    right = votes.groupby(this[same]).mean().reindex(range(len(found)))
    return detections.assign(right=right.where(right.isin([0, 1])).to_numpy())


def is_known(detections: pd.DataFrame, verdicts: pd.DataFrame) -> np.ndarray:
    """Whether verdicts on its class, whichever model's they were, cover most of each detection."""
    given = verdicts[verdicts["new_label"] != ""]
    settled = verdicts.dropna(subset="right"), given.assign(event_label=given["new_label"])
    found, said, _ = _comparable(detections, pd.concat(settled))
    this, _, shared = found.overlaps(said.merge())
    return np.bincount(this, shared, len(found)) > found.length / 2


def _comparable(
    detections: pd.DataFrame, verdicts: pd.DataFrame
) -> tuple[Intervals, Intervals, pd.DataFrame]:
    """Both as intervals, and the rows of the verdicts on the detections' recordings and classes."""
    found = Intervals.of(detections[COLUMNS])
    verdicts = verdicts[verdicts["filename"].isin(found.recordings)]
    verdicts = verdicts[verdicts["event_label"].isin(found.classes)]
    said = Intervals.of(verdicts[COLUMNS], found.recordings, found.classes)
    return found.widened(), said.widened(), verdicts


def strata(detections: pd.DataFrame) -> tuple[np.ndarray, pd.Index]:
    """Each row's `class * BANDS + band`, and the classes. No confidence counts as the highest."""
    code, met = pd.factorize(detections["event_label"])
    classes = pd.Index(sorted(met), name="event_label")
    band = np.searchsorted(EDGES[1:-1], detections[CONFIDENCE].to_numpy(float), side="right")
    return classes.get_indexer(list(met))[code] * BANDS + band, classes


def allocate(sizes: np.ndarray, count: int) -> np.ndarray:
    """How many to draw from each of the (classes, bands) strata of these sizes.

    Classes take turns, the larger first. Within a class every band gets one, and then they share
    in proportion to the square roots of their sizes.
    """
    offered = np.minimum(sizes.ravel(), count)
    stratum = np.repeat(np.arange(sizes.size), offered)
    earlier = np.arange(len(stratum)) - (offered.cumsum() - offered)[stratum]
    size, label = sizes.ravel()[stratum], stratum // BANDS
    stratum = stratum[np.lexsort((-size, earlier / np.sqrt(size), label))]
    turn = np.arange(len(label)) - np.searchsorted(label, label)
    drawn = stratum[np.lexsort((-sizes.sum(axis=1)[label], turn))[:count]]
    return np.bincount(drawn, minlength=sizes.size).reshape(sizes.shape)


def stratified_sample(detections: pd.DataFrame, count: int, seed: int = 0) -> pd.DataFrame:
    """Up to `count` rows, class by class. Within a class their order is random, so that a listener
    who stops early still has a fair sample."""
    stratum, classes = strata(detections)
    sizes = np.bincount(stratum, minlength=len(classes) * BANDS)
    wanted = allocate(sizes.reshape(-1, BANDS), count).ravel()
    rng, order = np.random.default_rng(seed), np.argsort(stratum, kind="stable")
    members = np.split(order, sizes.cumsum()[:-1])
    drawn = [rng.choice(members[one], wanted[one], replace=False) for one in wanted.nonzero()[0]]
    rows = rng.permutation(np.concatenate([order[:0], *drawn]))
    return detections.iloc[rows[np.argsort(stratum[rows] // BANDS, kind="stable")]]


def band_counts(detections: pd.DataFrame) -> tuple[pd.Index, np.ndarray]:
    """The classes, and (3, classes, bands) counts: all detections, the judged and the right."""
    stratum, classes = strata(detections)
    right = detections["right"].to_numpy(float)
    kinds = stratum, stratum[~np.isnan(right)], stratum[right == 1]
    counts = [np.bincount(rows, minlength=len(classes) * BANDS) for rows in kinds]
    return classes, np.reshape(counts, (3, len(classes), BANDS))


def stratified_precision(detections: pd.DataFrame) -> pd.DataFrame:
    """The precision among all of each class's detections, with a 95% interval.

    The column `right` is 1, 0, or NaN where the detection is not judged. The interval is Clopper
    and Pearson's at Kish's effective sample size. It allows a band without verdicts any precision.
    A class without verdicts has no row.
    """
    from scipy.special import betaincinv  # Slow to import, and picking does not need it.

    classes, counts = band_counts(detections)
    some = counts[1].any(axis=1)
    sizes, judged, right = counts[:, some]
    heard = sizes * (judged > 0)
    weights = heard / heard.sum(axis=1, keepdims=True) / judged.clip(1)  # Of each verdict.
    effective = 1 / (weights**2 * judged).sum(axis=1)
    hits, misses = ((weights * own).sum(axis=1) * effective for own in (right, judged - right))
    low = np.where(hits > 0, betaincinv(hits, misses + 1, TAIL), 0)
    high = np.where(misses > 0, betaincinv(hits + 1, misses, 1 - TAIL), 1)
    share = heard.sum(axis=1) / sizes.sum(axis=1)
    figures = {
        "detections": sizes.sum(axis=1),
        "judged": judged.sum(axis=1),
        "right": right.sum(axis=1),
        "precision": hits / (hits + misses),
        "low": low * share,
        "high": 1 - (1 - high) * share,
    }
    return pd.DataFrame(figures, classes[some])


def threshold_for_precision(
    detections: pd.DataFrame, present: float, target: float
) -> dict[str, float] | None:
    """The lowest threshold above which one class's detections have that precision, and its figures.

    It is the `present` one, or lies just under a detection that was judged right.
    """
    right = detections.loc[detections["right"] == 1, CONFIDENCE].to_numpy()
    under = np.ceil(right * 1000 - 1e-6) / 1000 - 0.001
    for threshold in present, *np.unique(under[under > present].round(3)):
        above = detections[(detections[CONFIDENCE] > threshold) | (threshold == present)]
        if above["right"].count() < LEAST_VERDICTS:
            break
        figures = stratified_precision(above).iloc[0].round(4)
        if figures["precision"] >= target:
            return {"threshold": float(threshold)} | figures.to_dict()
    return None
