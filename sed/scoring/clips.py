"""Metrics without times: tagging whole recordings, and recognising given segments."""

import numpy as np

from sed.scoring.counts import tagging_tally
from sed.scoring.ranking import ranking_areas
from sed.scoring.reference import Reference
from sed.scoring.scorecard import Scorecard
from sed.scoring.settings import DEFAULT_THRESHOLD
from sed.scoring.trivial import macro_f1, mean_share, trivial_recognition
from sed.scoring.uncertainty import Support


def _tags(reference: Reference) -> tuple[np.ndarray, Support]:
    present = reference.spans.total() > 0
    return present, Support.of(reference.by_recording(present), "tags")


def add_tagging(card: Scorecard, family: str, reference: Reference, tagged: np.ndarray) -> None:
    """`tagged` is boolean, (pieces, C)."""
    present, support = _tags(reference)
    card.add_tally(family, tagging_tally(present, tagged & reference.known), support)
    card.trivial[f"{family}_f1"] = macro_f1(present, reference.known.sum(axis=0), present)


def add_tagging_map(card: Scorecard, reference: Reference, scores: np.ndarray) -> None:
    """`scores` is (pieces, C)."""
    (present, support), known = _tags(reference), reference.known
    precision, _ = ranking_areas(present, scores, np.arange(len(present)), card.weights, known)
    card.add_class_mean("tagging_map", precision, support)
    card.trivial["tagging_map"] = mean_share(present, known)


def add_tagging_head(card: Scorecard, reference: Reference, probabilities: np.ndarray) -> None:
    """From (recordings, C). The head speaks of whole recordings, so of none that is cut."""
    if reference.pieces is None or reference.pieces.are_whole():
        add_tagging(card, "tagging_head", reference, probabilities > DEFAULT_THRESHOLD)
        add_tagging_map(card, reference, probabilities)


def add_recognition(
    card: Scorecard, labels: np.ndarray, probabilities: np.ndarray, recording: np.ndarray
) -> None:
    """Segment n has class `labels[n]` and lies in recording `recording[n]`."""
    present = labels[:, None] == np.arange(len(card.classes))
    # Of tied classes the first wins, as with argmax.
    ranks = (np.argsort(-probabilities, axis=1, kind="stable") == labels[:, None]).argmax(axis=1)

    def counted(chosen: np.ndarray) -> np.ndarray:
        counts = np.zeros((card.weights.shape[1], len(card.classes)), np.int64)
        np.add.at(counts, (recording[chosen], labels[chosen]), 1)
        return counts

    support, weights = Support.of(counted(ranks >= 0), "segments"), card.weights.astype(float)
    segments, first, top5 = (weights @ counted(ranks < top) for top in (np.inf, 1, 5))
    for name, correct in ("top1", first), ("top5", top5):
        card.add(name, correct.sum(axis=1) / np.maximum(segments.sum(axis=1), 1), support.pooled())
    card.add_class_mean("mca", first / np.where(segments > 0, segments, np.nan), support)
    precision, area = ranking_areas(present, probabilities, recording, card.weights)
    card.add_class_mean("map", precision, support)
    card.add_class_mean("mauc", area, support)
    card.trivial |= trivial_recognition(present)
    card.per_class["segments"] = present.sum(axis=0)
    card.protocol["segments"] = len(labels)


def recognition_metrics(labels: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    """top1, top5, mca, map and mauc, from class numbers (N,) and probabilities (N, C)."""
    card = Scorecard(1, [str(label) for label in range(probabilities.shape[1])])
    add_recognition(card, labels, probabilities, np.zeros(len(labels), np.int64))
    return {name: float(rows[0]) for name, rows in card.values.items()}
