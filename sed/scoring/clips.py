"""Metrics without times: tagging whole recordings, and recognising given segments."""

import numpy as np

from sed.scoring.counts import tagging_tally
from sed.scoring.ranking import ranking_areas
from sed.scoring.scorecard import Scorecard
from sed.scoring.settings import DEFAULT_THRESHOLD


def add_tagging_map(card: Scorecard, present: np.ndarray, scores: np.ndarray) -> None:
    """Both are (recordings, C)."""
    precision, _ = ranking_areas(present, scores, np.arange(len(present)), card.weights)
    card.add_class_mean("tagging_map", precision)


def add_tagging_head(card: Scorecard, present: np.ndarray, probabilities: np.ndarray) -> None:
    card.add_tally("tagging_head", tagging_tally(present, probabilities > DEFAULT_THRESHOLD))
    add_tagging_map(card, present, probabilities)


def add_recognition(
    card: Scorecard, labels: np.ndarray, probabilities: np.ndarray, recording: np.ndarray
) -> None:
    """Segment n has class `labels[n]` and lies in recording `recording[n]`."""
    present = labels[:, None] == np.arange(len(card.classes))
    # Of tied classes the first wins, as with argmax.
    ranks = (np.argsort(-probabilities, axis=1, kind="stable") == labels[:, None]).argmax(axis=1)

    def per_class(chosen: np.ndarray) -> np.ndarray:
        counts = np.zeros((card.weights.shape[1], len(card.classes)))
        np.add.at(counts, (recording, labels), chosen)
        return card.weights @ counts

    segments = per_class(np.ones(len(labels)))
    for top in 1, 5:
        correct = per_class(ranks < top).sum(axis=1)
        card.values[f"top{top}"] = correct / np.maximum(segments.sum(axis=1), 1)
    card.add_class_mean("mca", per_class(ranks == 0) / np.where(segments > 0, segments, np.nan))
    precision, area = ranking_areas(present, probabilities, recording, card.weights)
    card.add_class_mean("map", precision)
    card.add_class_mean("mauc", area)
    card.per_class["segments"] = present.sum(axis=0)
    card.protocol["segments"] = len(labels)


def recognition_metrics(labels: np.ndarray, probabilities: np.ndarray) -> dict[str, float]:
    """top1, top5, mca, map and mauc, from class numbers (N,) and probabilities (N, C)."""
    card = Scorecard(1, [str(label) for label in range(probabilities.shape[1])])
    add_recognition(card, labels, probabilities, np.zeros(len(labels), np.int64))
    return {name: float(rows[0]) for name, rows in card.values.items()}
