"""Reviewed detections: a sample to check, the verdicts on it, and the precision that they show.

Most detections have a low confidence, and those of a rare sound that are right have a high one. So
thin bands of confidence get more than their share of the sample, and are weighted back afterwards.
"""

import numpy as np
import pandas as pd

from sed.events import CONFIDENCE, event_table
from sed.formats.labels import Labels
from sed.formats.labels.names import match_names
from sed.intervals import Intervals
from sed.scoring.bootstrap import TAIL

ROUNDING = 0.02  # Seconds, by which Raven or a spreadsheet may move a time.
EDGES = np.array([0, 0.2, 0.4, 0.6, 0.8, 1])  # Of the bands of confidence.
BANDS = len(EDGES) - 1


def verdict_table(labels: Labels) -> pd.DataFrame:
    """The judged spans, each with the `file` that has it.

    `right` is 1, 0, or NaN for a class that was given and not detected.
    """
    kinds = (labels.accepted, 1.0), (labels.rejected, 0.0), (labels.relabelled, np.nan)
    tables = [
        event_table(one[:4] for one in spans).assign(
            right=right, file=[one.place.rpartition(", ")[0] for one in spans]
        )
        for spans, right in kinds
    ]
    return pd.concat(tables, ignore_index=True)


def excerpts(detections: pd.DataFrame, longest: float) -> pd.DataFrame:
    """Longer detections cut to their middle, as a verdict holds only for what was heard."""
    spare = ((detections["offset"] - detections["onset"] - longest) / 2).clip(lower=0)
    return detections.assign(
        onset=(detections["onset"] + spare).round(6), offset=(detections["offset"] - spare).round(6)
    )


def judge(detections: pd.DataFrame, verdicts: pd.DataFrame) -> pd.DataFrame:
    """The detections with a column `right`: NaN, or the last verdict on it or on its excerpt.

    A file whose spans are mostly other ones is about another model's detections. Counting those
    that coincide would judge this model only where the two agree, and where it may have trained.
    """
    verdicts = verdicts.dropna(subset="right")
    found, said = _encoded(detections, verdicts)
    this, that, _ = found.overlaps(said)
    before, after = said.onset[that] - found.onset[this], found.offset[this] - said.offset[that]
    same = (np.abs(before - after) < 2 * ROUNDING) & (before > -ROUNDING)
    matched = pd.Series(np.isin(np.arange(len(said)), that[same]))
    comparable = (said.recording > 0) & (said.label > 0)
    share = matched.where(comparable).astype(float).groupby(verdicts["file"].to_numpy())
    same &= share.transform("mean").to_numpy()[that] > 0.5
    last = np.full(len(found), -1)
    np.maximum.at(last, this[same], that[same])
    return detections.assign(right=np.append(verdicts["right"].to_numpy(float), np.nan)[last])


def is_known(detections: pd.DataFrame, verdicts: pd.DataFrame) -> np.ndarray:
    """Whether verdicts on its class, whichever model's they were, cover most of each detection."""
    found, said = _encoded(detections, verdicts)
    this, _, shared = found.overlaps(said.merge())
    return np.bincount(this, shared, len(found)) > found.length / 2


def _encoded(detections: pd.DataFrame, verdicts: pd.DataFrame) -> tuple[Intervals, Intervals]:
    """Verdicts on other recordings or classes get numbers that no detection has."""
    (recording, names), (label, classes) = (
        pd.factorize(detections[column]) for column in ("filename", "event_label")
    )
    names, classes = pd.Index(list(names)), pd.Index(list(classes))
    # File by file, since a page gives a recording's name, and Raven its whole path.
    known = dict.fromkeys(names)
    spelt = {
        file: match_names(own.unique(), known) for file, own in verdicts.groupby("file")["filename"]
    }
    meant = [spelt[file].get(name) for file, name in verdicts[["file", "filename"]].to_numpy()]
    numbers = names.get_indexer(meant), classes.get_indexer(verdicts["event_label"])

    def spans(table: pd.DataFrame, recording: np.ndarray, label: np.ndarray) -> Intervals:
        onset, offset = table["onset"].to_numpy(float), table["offset"].to_numpy(float)
        offset = np.maximum(offset, onset + ROUNDING / 2)  # A point overlaps nothing.
        return Intervals(recording + 1, label + 1, onset, offset, [None, *names], [None, *classes])

    return spans(detections, recording, label), spans(verdicts, *numbers)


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
