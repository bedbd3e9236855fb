"""Tables of results as plain text and Markdown."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

Rows = Sequence[Sequence[str]]

FAMILIES = {
    "event": "Event",
    "segment": "Segment",
    "intersection": "Intersection",
    "tagging": "Tagging",
    "tagging_head": "Tagging head",
}
MEASURES = {"f1": "F1", "precision": "P", "recall": "R", "error_rate": "ER"}
SINGLE_FIGURES = {
    "psds1": "PSDS1",
    "psds2": "PSDS2",
    "psds": "PSDS",
    "tagging_map": "Tagging mAP",
    "detection_map": "Detection mAP",
    "top1": "Top-1",
    "top5": "Top-5",
    "mca": "mCA",
    "map": "mAP",
    "mauc": "mAUC",
}
TITLES = SINGLE_FIGURES | {
    f"{family}_{measure}": f"{family_title} {measure_title}"
    for family, family_title in FAMILIES.items()
    for measure, measure_title in MEASURES.items()
}
HEADLINES = (
    *("psds1", "psds2", "psds", "event_f1", "segment_f1", "tagging_f1", "detection_map"),
    *("top1", "top5", "mca", "map", "mauc"),
)
THRESHOLD_FIGURES = {
    "precision": "Precision",
    "recall": "Recall",
    "false_alarms": "False alarms an hour",
}
TOO_SMALL = "†"
TOO_SMALL_KEY = f"{TOO_SMALL} The set is too small for this metric."
PURPOSE_KEY = (
    "Each threshold was set for the target. The figures beside it are of the audio that it was set "
    "on, and the interval is for at least as much new audio of that kind."
)
REVIEWED_KEY = (
    "The precision is of all of the model's detections in the folder. It is estimated from those "
    "that were judged, weighted by how common their confidences are."
)
CLASS_COUNTS = {"events": "Events", "detections": "Detections", "segments": "Segments"}
CLASS_FIGURES = (
    *("psds1", "psds2", "psds", "event_f1", "event_precision", "event_recall", "segment_f1"),
    *("tagging_f1", "tagging_map", "detection_map", "false_alarms_per_hour", "mca", "map", "mauc"),
)


def title(metric: str) -> str:
    macro = metric.removesuffix("_micro")
    return TITLES.get(macro, macro) + (", micro" if macro != metric else "")


def number(value: float, name: str) -> str:
    """A rate of false alarms, or else a fraction."""
    if math.isnan(value):
        return "–"
    return f"{value:,.1f}" if name.startswith("false_alarms") else f"{value:.3f}"


def figure(results: Mapping[str, Any], metric: str) -> str:
    """A value with its interval, if it has one."""
    if metric not in results:
        return ""
    bounds = results.get("intervals", {}).get(metric)
    return f"{results[metric]:.4f}" + (f" [{bounds[0]:.3f}, {bounds[1]:.3f}]" if bounds else "")


def caution(results: Mapping[str, Any], metric: str) -> str:
    reasons = results.get("too_small", {}).get(metric)
    return f"Set too small: {', '.join(reasons)}" if reasons else ""


def marked(text: str, results: Mapping[str, Any], metric: str) -> str:
    """A figure, with a mark if the set is too small for it."""
    return f"{text} {TOO_SMALL}" if caution(results, metric) else text


def score_rows(results: Mapping[str, Any]) -> Rows:
    shown, trivial = [metric for metric in TITLES if metric in results], results["trivial"]
    micro = [figure(results, f"{metric}_micro") for metric in shown]
    columns = {
        "Metric": [TITLES[metric] for metric in shown],
        "Macro" if any(micro) else "Value": [figure(results, metric) for metric in shown],
        "Micro": micro,
        "Trivial": [f"{trivial[metric]:.4f}" if metric in trivial else "" for metric in shown],
        "Caution": [caution(results, metric) for metric in shown],
    }
    return list(
        zip(*([head, *cells] for head, cells in columns.items() if any(cells)), strict=True)
    )


def class_rows(results: Mapping[str, Any]) -> Rows:
    classes = results["per_class"]
    known = {key for figures in classes.values() for key in figures}
    counts = [key for key in CLASS_COUNTS if key in known]
    metrics = [key for key in CLASS_FIGURES if key in known]
    own_titles = {"tagging_map": "Tagging AP", "detection_map": "Detection AP"}
    own_titles |= {"mca": "Accuracy", "map": "AP", "mauc": "AUC"}
    own_titles["false_alarms_per_hour"] = THRESHOLD_FIGURES["false_alarms"]
    header = [CLASS_COUNTS[key] for key in counts] + [own_titles.get(m, title(m)) for m in metrics]
    rows = [["Class", *header]]
    for name, figures in classes.items():
        scores = (number(figures.get(key, math.nan), key) for key in metrics)
        rows.append([name, *(str(figures[key]) for key in counts), *scores])
    return rows


def purpose_rows(expected: Mapping[str, Mapping[str, Any]]) -> Rows:
    first = next(iter(expected.values()))
    name, checked = first["figure"], "here" in first
    header = ["Class", "Threshold", "Recall", THRESHOLD_FIGURES[name], "Target", "95% interval"]
    rows = [header + ["On this set", "Within"] * checked]
    for label, own in expected.items():
        value, target, low, high = (
            number(own[key], name) for key in (name, "target", "low", "high")
        )
        recall = number(own.get("recall", math.nan), "recall")
        rows.append([label, f"{own['threshold']:g}", recall, value, target, f"{low} to {high}"])
        if checked:
            here = number(math.nan if own["here"] is None else own["here"], name)
            rows[-1] += [here, {True: "yes", False: "no", None: "too little audio"}[own["within"]]]
    return rows


def reviewed_rows(reviewed: Mapping[str, Mapping[str, Any]]) -> Rows:
    rows = [["Class", "Detections", "Judged", "Right", "Precision", "95% interval"]]
    for label, own in reviewed.items():
        counts = (f"{own[key]:,}" for key in ("detections", "judged", "right"))
        interval = f"{own['low']:.2f} to {own['high']:.2f}"
        rows.append([label, *counts, f"{own['precision']:.2f}", interval])
    return rows


def further_tables(results: Mapping[str, Any]) -> list[tuple[str, Rows, str]]:
    """The heading, rows and key of each table that only some results have."""
    kinds = (
        ("reviewed", "Precision from verdicts", reviewed_rows, REVIEWED_KEY),
        ("thresholds", "Thresholds by purpose", purpose_rows, PURPOSE_KEY),
    )
    return [(head, rows(results[key]), text) for key, head, rows, text in kinds if results.get(key)]


def official_rows(results: Mapping[str, Any]) -> Rows:
    rows = [["Metric", "Tool", "Ours", "Official", "Verdict"]]
    for check in results["official"]:
        theirs = "–" if check["official"] is None else f"{check['official']:.6f}"
        rows.append(
            [check["title"], check["tool"], f"{check['ours']:.6f}", theirs, check["verdict"]]
        )
    return rows


def protocol_lines(results: Mapping[str, Any]) -> list[str]:
    """What a reader must know to interpret the figures."""
    protocol = results["protocol"]
    facts = [f"Recordings: {protocol['recordings']}."]
    if "psds_kind" in protocol:
        facts.append(f"PSDS: {protocol['psds_kind']}.")
    if "threshold" in protocol:
        facts.append(f"F-scores: of scores above {protocol['threshold']:g}.")
    if resampling := protocol.get("bootstrap"):
        facts.append(
            f"Intervals: {resampling['level']:.0%}, from {resampling['resamples']} resamples "
            "of the recordings."
        )
    if results["trivial"]:
        facts.append("Trivial: the best score without listening, by being always on or never.")
    if quiet := results.get("event_free"):
        facts.append(
            f"On {quiet['seconds'] / 60:.3g} minutes of generated noise, hum and near-silence, the "
            f"model raises {quiet['false_alarms_per_hour']:,.0f} false alarms an hour and marks "
            f"{quiet['marked']:.1%} of the time."
        )
    return [" ".join(facts), *results["notes"]]


def padded(rows: Rows) -> Rows:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [[cell.ljust(width) for cell, width in zip(row, widths, strict=True)] for row in rows]


def plain_table(rows: Rows) -> str:
    return "\n".join("  ".join(row).rstrip() for row in padded(rows))


def markdown_text(text: str) -> str:
    """Text that shows as it is written. An underscore within a word needs no escape."""
    escaped = re.sub(r"[\\`*|]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return " ".join(escaped.replace("&", "&amp;").replace("<", "&lt;").split())


def markdown_table(rows: Rows) -> str:
    header, *body = padded([[markdown_text(cell) for cell in row] for row in rows])
    rule = ["-" * len(cell) for cell in header]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))


def plain_summary(results: Mapping[str, Any], per_class: bool = False) -> str:
    tables = [score_rows(results)]
    tables += [class_rows(results)] if per_class else []
    further = [f"{head}\n{plain_table(rows)}\n{key}" for head, rows, key in further_tables(results)]
    return "\n\n".join([*map(plain_table, tables), "\n".join(protocol_lines(results)), *further])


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
