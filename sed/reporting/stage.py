"""Stage 7: scores an experiment's test sets and writes its reports."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from sed.errors import UserError
from sed.files import write_json, write_text
from sed.formats.datadir import DataFolder
from sed.formats.tables import guarded_text
from sed.reporting.experiment import History, read_histories, short_names, write_resamples
from sed.reporting.official import DIFFERS, official_checks
from sed.reporting.page import render_page
from sed.reporting.scored_set import ScoredSet, has_labels, score_decoded
from sed.reporting.tables import (
    THRESHOLD_FIGURES,
    TITLES,
    Block,
    Heading,
    Rows,
    document,
    marked,
    provenance_rows,
    set_blocks,
    title,
)

log = logging.getLogger(__name__)
# The second table is Table 1 of the DiffSED paper and the third its Table 2.
PAPER_TABLES = (
    ("psds1", "psds2", "mpauc", "detection_map"),
    (
        *("event_f1", "event_precision", "event_recall"),
        *("segment_f1", "segment_precision", "segment_recall", "tagging_f1"),
    ),
    ("top1", "top5", "mca", "map", "mauc"),
)
AS_FRACTIONS = ("psds1", "psds2", "mpauc", "map", "mauc")


def paper_rows(results: Mapping[str, Mapping[str, Any]], columns: Sequence[str]) -> Rows:
    def cell(figures: Mapping[str, Any], metric: str) -> str:
        if metric not in figures:
            return "–"
        value = figures[metric]
        text = f"{value:.3f}" if metric in AS_FRACTIONS else f"{100 * value:.2f}"
        return marked(text, figures, metric)

    shown = [metric for metric in columns if any(metric in own for own in results.values())]
    header = [title(metric) + ("" if metric in AS_FRACTIONS else " (%)") for metric in shown]
    rows = [
        [name, *(cell(figures, metric) for metric in shown)]
        for name, figures in results.items()
        if any(metric in figures for metric in shown)
    ]
    return [["Set", *header], *rows] if rows else []


def results_markdown(
    name: str,
    model: Mapping[str, Any],
    results: Mapping[str, Mapping[str, Any]],
    unlabelled: Sequence[str],
) -> str:
    blocks: list[Block] = [Heading(f"Results of {name}", 1)]
    blocks += [paper_rows(results, columns) for columns in PAPER_TABLES]
    blocks += [f"{part} has no labels, so it is not scored." for part in unlabelled]
    for part, figures in results.items():
        blocks += [Heading(part), *set_blocks(figures, TITLES, per_class=True)]
    return document([*blocks, Heading("The model"), provenance_rows(model)], ".md") + "\n"


def threshold_table(sets: Sequence[ScoredSet]) -> pd.DataFrame:
    """Each set's curves, at every hundredth."""
    curves = [one.curves[9::10].assign(set=one.name) for one in sets if one.curves is not None]
    columns = ["set", "event_label", "threshold", *THRESHOLD_FIGURES, "detections", "events"]
    table = pd.concat(curves or [pd.DataFrame(columns=columns)])[columns].round(4)
    return table.rename(columns={"false_alarms": "false_alarms_per_hour"})


def write_reports(
    exp: Path,
    name: str,
    model: dict[str, Any],
    histories: dict[str, History],
    sets: Sequence[ScoredSet],
    unlabelled: Sequence[str],
) -> None:
    results = {scored.name: scored.results for scored in sets}
    write_resamples(exp, {scored.name: scored.card for scored in sets})
    write_json(exp / "results.json", results)
    write_text(exp / "RESULTS.md", results_markdown(name, model, results, unlabelled))
    write_text(exp / "thresholds.tsv", guarded_text(threshold_table(sets)))
    write_text(exp / "report.html", render_page(name, model, histories, sets, unlabelled))


def report(
    exp: Path,
    model: dict[str, Any],
    folders: dict[str, dict[Path, DataFolder]],
    resamples: int,
    official_python: Path | None,
    jobs: int,
) -> None:
    """Our results are on disk before the official scorers start, so they outlive any failure.

    `folders` has, for each set, what each fold decoded with its data.
    """
    sets, unlabelled = [], []
    for name, parts in folders.items():
        first, *others = parts.values()
        if not has_labels(first):
            unlabelled.append(name)
        elif absent := [decoded for decoded in parts if not (decoded / "done.json").is_file()]:
            raise UserError(f"{absent[0]} is missing or unfinished: `./run.sh --stage 6` makes it")
        elif not others or any(one.audio.keys() != first.audio.keys() for one in others):
            sets.append(score_decoded(name, parts, model, resamples))
    (title,) = short_names([exp.resolve()])
    histories = read_histories(exp, model["provenance"]["phases"])
    write_reports(exp, title, model, histories, sets, unlabelled)
    checkable = [scored for scored in sets if {"event_f1", "psds1"} & set(scored.results)]
    if not official_python or not checkable:
        return
    differing = []
    for scored in checkable:
        if scored.reference.regions is not None:
            log.info("The official scorers take no annotated ranges: %s is skipped", scored.name)
            continue
        log.info("Checking %s with the official scorers; this can take minutes", scored.name)
        checks = official_checks(scored, exp / "decode" / scored.name, official_python, jobs)
        scored.results["official"] = checks
        differing += [f"{c['title']} of {scored.name}" for c in checks if c["verdict"] == DIFFERS]
    write_reports(exp, title, model, histories, sets, unlabelled)
    if differing:
        raise UserError(
            f"the official scorers disagree on {'; '.join(differing)}: see {exp / 'RESULTS.md'} "
            "and report this as a bug; --official false skips the check"
        )
