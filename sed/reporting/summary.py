"""RESULTS.md: an experiment's figures, in the columns that the papers print."""

from collections.abc import Mapping, Sequence
from typing import Any

from sed.reporting.tables import (
    TOO_SMALL_KEY,
    Rows,
    class_rows,
    further_tables,
    markdown_table,
    markdown_text,
    marked,
    official_rows,
    protocol_lines,
    score_rows,
    title,
)

# The second table is Table 1 of the DiffSED paper and the third its Table 2.
PAPER_TABLES = (
    ("psds1", "psds2", "detection_map"),
    (
        *("event_f1", "event_precision", "event_recall"),
        *("segment_f1", "segment_precision", "segment_recall", "tagging_f1"),
    ),
    ("top1", "top5", "mca", "map", "mauc"),
)
AS_FRACTIONS = ("psds1", "psds2", "map", "mauc")
# Each key of a model's provenance: its heading, and what stands for None.
FACTS = {
    "published": ("Published at", ""),
    "licence": ("Licence", ""),
    "version": ("Version", ""),
    "commit": ("Commit", "unknown"),
    "seed": ("Seed", "none"),
    "weights": ("Weights", ""),
    "selected_on": ("Checkpoint selected on", "nothing"),
    "tuned_on": ("Post-processing tuned on", "nothing: fixed settings"),
}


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


def provenance_rows(model: Mapping[str, Any]) -> Rows:
    provenance = model["provenance"]
    rows = [["Method", model["system"]["method"]]]
    rows += [
        [heading, absent if provenance[key] is None else provenance[key]]
        for key, (heading, absent) in FACTS.items()
        if key in provenance
    ]
    for number, member in enumerate(provenance.get("members", ()), 1):
        rows.append([f"Member {number}", f"{member['method']}, from {member['model']}"])
    for name, phase in provenance.get("phases", {}).items():
        data = ", ".join(f"{part} ({digest})" for part, digest in phase["data"].items())
        best = "" if phase["best_step"] is None else f", best at {phase['best_step']}"
        run = f"{phase['steps']} steps in {phase['seconds'] / 60:.1f} min{best}"
        rows.append([f"Phase {name}", f"{run}; data: {data}"])
    return [["Provenance", ""], *([key, str(value)] for key, value in rows)]


def results_markdown(
    name: str,
    model: Mapping[str, Any],
    results: Mapping[str, Mapping[str, Any]],
    unlabelled: Sequence[str],
) -> str:
    blocks = [f"# Results of {markdown_text(name)}"]
    blocks += [markdown_table(r) for columns in PAPER_TABLES if (r := paper_rows(results, columns))]
    if any(figures["too_small"] for figures in results.values()):
        blocks.append(TOO_SMALL_KEY)
    blocks += [f"{markdown_text(part)} has no labels, so it is not scored." for part in unlabelled]
    for part, figures in results.items():
        blocks.append(f"## {markdown_text(part)}")
        blocks += map(markdown_text, protocol_lines(figures))
        blocks += [markdown_table(score_rows(figures)), markdown_table(class_rows(figures))]
        for heading, rows, key in further_tables(figures):
            blocks += [f"### {heading}", key, markdown_table(rows)]
        if "official" in figures:
            blocks.append(markdown_table(official_rows(figures)))
    blocks += ["## The model", markdown_table(provenance_rows(model))]
    return "\n\n".join(blocks) + "\n"
