"""report.html: one file that needs no network."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sed.reporting import tables
from sed.reporting.clips import clip_view
from sed.reporting.experiment import History
from sed.reporting.figures import roc_figure, threshold_figure, training_figure
from sed.reporting.mistakes import choose_examples, confusions
from sed.reporting.scored_set import ScoredSet
from sed.reporting.tables import provenance_rows
from sed.reporting.templates import render

LARGEST_MATRIX = 20  # classes
MOST_PAIRS = 12
LISTED_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


def confusion_view(matrix: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
    wrong = matrix[: len(classes)] * ~np.eye(len(classes), dtype=bool)
    commonest = np.argsort(-wrong, axis=None, kind="stable")[:MOST_PAIRS]
    pairs = [
        [classes[true], classes[said], str(wrong[true, said])]
        for true, said in zip(*np.unravel_index(commonest, wrong.shape), strict=True)
        if wrong[true, said]
    ]
    return {
        "pairs": [["Sounding", "Taken for", "Times"], *pairs] if pairs else None,
        "matrix": matrix if len(classes) <= LARGEST_MATRIX else None,
        "shades": np.sqrt(matrix / max(matrix.max(), 1)),
    }


def threshold_view(scored: ScoredSet) -> dict[str, Any] | None:
    if (curves := scored.curves) is None:
        return None
    listed = curves[curves["threshold"].isin(LISTED_THRESHOLDS)]
    columns = ["event_label", "threshold", *tables.THRESHOLD_FIGURES]
    rows = [
        [label, f"{at:g}", *map(tables.number, figures, columns[2:])]
        for label, at, *figures in listed[columns].itertuples(index=False)
    ]
    header = ["Class", "Threshold", *tables.THRESHOLD_FIGURES.values()]
    return {"figure": threshold_figure(curves), "rows": [header, *rows]}


def set_view(scored: ScoredSet) -> dict[str, Any]:
    classes, rocs = scored.reference.classes, scored.card.rocs
    return {
        "name": scored.name,
        "results": scored.results,
        "data": scored.data.path,
        "classes": classes,
        "rocs": roc_figure(rocs, classes) if rocs else None,
        "thresholds": threshold_view(scored),
        "confusions": {task: confusion_view(m, classes) for task, m in confusions(scored).items()},
        "clips": [clip_view(example, scored.data) for example in choose_examples(scored)],
    }


def render_page(
    name: str,
    model: dict[str, Any],
    histories: dict[str, History],
    sets: Sequence[ScoredSet],
    unlabelled: Sequence[str],
) -> str:
    phases = model["provenance"].get("phases", {})
    return render(
        "reporting/report.html",
        name=name,
        model=model,
        provenance=provenance_rows(model),
        sets=[set_view(scored) for scored in sets],
        unlabelled=unlabelled,
        curves={
            phase: training_figure(history, phases[phase].get("best_step"))
            for phase, history in histories.items()
        },
        tables=tables,
    )
