"""Tables of results, and their one writer: plain text, Markdown or LaTeX."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Rows = Sequence[Sequence[str]]  # The first is the header.


@dataclass(frozen=True)
class Heading:
    text: str
    level: int = 2


Block = Heading | str | Rows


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
    "mpauc": "mpAUC",
    "tagging_map": "Tagging mAP",
    "detection_map": "Detection mAP",
    "challenge_score": "Challenge score",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "top1": "Top-1",
    "top5": "Top-5",
    "mca": "mCA",
    "map": "mAP",
    "mauc": "mAUC",
    "false_alarms_per_hour": "False alarms an hour",
}
TITLES = SINGLE_FIGURES | {
    f"{family}_{measure}": f"{family_title} {measure_title}"
    for family, family_title in FAMILIES.items()
    for measure, measure_title in MEASURES.items()
}
HEADLINES = (
    *("psds1", "psds2", "psds", "event_f1", "segment_f1", "tagging_f1", "detection_map"),
    *("challenge_score", "sensitivity", "specificity"),
    *("top1", "top5", "mca", "map", "mauc", "false_alarms_per_hour"),
)
GENERATED = {
    "event_free": "noise, hum and near-silence",
    "other_sounds": "calls, beeps, gusts and knocks",
}
THRESHOLD_FIGURES = {
    "precision": "Precision",
    "recall": "Recall",
    "false_alarms": "False alarms an hour",
}
TOO_SMALL = "†"
PURPOSE_KEY = (
    "The figures beside a threshold are of the audio that it was set on, and the interval is for "
    "at least as much new audio of that kind. A class that is switched off met the target only by "
    "detecting nothing."
)
REVIEWED_KEY = (
    "The precision is of all of the model's detections in the folder. It is estimated from those "
    "that were judged, weighted by how common their confidences are."
)
CLASS_COUNTS = {"events": "Events", "detections": "Detections", "segments": "Segments"}
CLASS_FIGURES = (
    *("event_f1", "event_precision", "event_recall", "segment_f1", "false_alarms_per_hour"),
    *("psds1", "psds2", "psds", "tagging_f1", "tagging_map", "detection_map", "mca", "map", "mauc"),
)
CLASS_TITLES = {"tagging_map": "Tagging AP", "detection_map": "Detection AP"}
CLASS_TITLES |= {"mca": "Accuracy", "map": "AP", "mauc": "AUC"}
LATEX = {sign: f"\\{sign}" for sign in "&%$#_{}"} | {
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{sign: f"${sign}$" for sign in "<>|"},
    **{"±": r"$\pm$", "†": r"$^\dagger$", "–": "--", "[": "{[}", "*": "{*}"},
}


def title(metric: str) -> str:
    macro = metric.removesuffix("_micro")
    return TITLES.get(macro, macro) + (", micro" if macro != metric else "")


def best_of(metric: str) -> Callable[..., Any]:
    return min if "error_rate" in metric else max


def headlines(results: Mapping[str, Any]) -> list[str]:
    """The main figures of a set's results, led by any other that selected the checkpoint."""
    phases = list(results.get("provenance", {}).get("phases", {}).values())
    chosen = phases[-1].get("settings", {}).get("select_by", ()) if phases else ()
    return [m for m in (*(m for m in chosen if m not in HEADLINES), *HEADLINES) if m in results]


def number(value: float, name: str) -> str:
    """A rate of false alarms, or else a fraction."""
    if math.isnan(value):
        return "–"
    return f"{value:,.1f}" if name.startswith("false_alarms") else f"{value:.3f}"


def marked(text: str, results: Mapping[str, Any], metric: str) -> str:
    """A figure, with a mark if the set is too small for it."""
    return f"{text} {TOO_SMALL}" if metric in results.get("too_small", ()) else text


def figure(results: Mapping[str, Any], metric: str) -> str:
    """A value with its interval, if it has one."""
    if metric not in results:
        return ""
    text = f"{results[metric]:,.{1 if metric.startswith('false_alarms') else 4}f}"
    if bounds := results.get("intervals", {}).get(metric):
        text += f" [{number(bounds[0], metric)}, {number(bounds[1], metric)}]"
    return marked(text, results, metric)


def score_rows(results: Mapping[str, Any], metrics: Iterable[str] = TITLES) -> Rows:
    shown, trivial = [metric for metric in metrics if metric in results], results["trivial"]
    micro = [figure(results, f"{metric}_micro") for metric in shown]
    columns = {
        "Metric": [TITLES[metric] for metric in shown],
        "Macro" if any(micro) else "Value": [figure(results, metric) for metric in shown],
        "Micro": micro,
        "Trivial": [f"{trivial[metric]:.4f}" if metric in trivial else "" for metric in shown],
    }
    return list(
        zip(*([head, *cells] for head, cells in columns.items() if any(cells)), strict=True)
    )


def thresholds_in_use(results: Mapping[str, Any]) -> dict[str, float]:
    """Those of the scored detections. A class that pools several different ones has none."""
    used = results["protocol"].get("thresholds", {})
    return {label: value for label, value in used.items() if value is not None}


def class_rows(results: Mapping[str, Any]) -> Rows:
    """The main score comes first, so that a narrow screen shows it."""
    classes, thresholds = results["per_class"], thresholds_in_use(results)
    known = {key for figures in classes.values() for key in figures}
    counts = [key for key in CLASS_COUNTS if key in known]
    metrics = [key for key in CLASS_FIGURES if key in known]
    header = [CLASS_TITLES.get(key, title(key)) for key in metrics]
    rows = [["Class", *header, *map(CLASS_COUNTS.__getitem__, counts)]]
    rows[0] += ["Threshold"] * bool(thresholds)
    for name, figures in classes.items():
        scores = (number(figures.get(key, math.nan), key) for key in metrics)
        rows.append([name, *scores, *(str(figures[key]) for key in counts)])
        if thresholds:
            rows[-1].append(f"{thresholds[name]:g}" if name in thresholds else "–")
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
        threshold = f"{own['threshold']:g}" + ", switched off" * (own["threshold"] >= 1)
        rows.append([label, threshold, recall, value, target, f"{low} to {high}"])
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
        ("official", "Beside the official scorers", official_rows, ""),
    )
    return [(head, rows(results[key]), text) for key, head, rows, text in kinds if results.get(key)]


def official_rows(checks: Sequence[Mapping[str, Any]]) -> Rows:
    rows = [["Metric", "Tool", "Ours", "Official", "Outcome"]]
    for check in checks:
        theirs = "–" if check["official"] is None else f"{check['official']:.6f}"
        rows.append(
            [check["title"], check["tool"], f"{check['ours']:.6f}", theirs, check["verdict"]]
        )
    return rows


def protocol_facts(results: Mapping[str, Any]) -> list[str]:
    """What a reader must know to interpret the figures."""
    protocol = results["protocol"]
    facts = [f"Recordings: {protocol['recordings']}."]
    if used := thresholds_in_use(results).values():
        spread = dict.fromkeys(f"{value:g}" for value in (min(used), max(used)))
        facts.append(f"Thresholds: {' to '.join(spread)}{', by class' * (len(spread) > 1)}.")
    if "threshold" in protocol:
        facts.append(f"F-scores: of scores above {protocol['threshold']:g}.")
    if collar := protocol.get("collar"):
        facts.append(
            f"Event scores: a collar of {collar['seconds']:g} s, which at the offset is at least "
            f"{collar['offset_fraction']:.0%} of the event's length."
        )
        facts.append(f"Segment scores: segments of {protocol['segment_length']:g} s.")
    if "psds_kind" in protocol:
        facts.append(f"PSDS: {protocol['psds_kind']}.")
    if resampling := protocol.get("bootstrap"):
        facts.append(
            f"Intervals: {resampling['level']:.0%}, from {resampling['resamples']} resamples "
            "of the recordings."
        )
    if results["trivial"]:
        facts.append("Trivial: the best score without listening, by being always on or never.")
    return facts


def field_facts(results: Mapping[str, Any]) -> list[str]:
    """How the model bears what the test set may lack."""
    facts = []
    if own := results.get("degraded"):
        facts.append(
            f"On {own['windows']} windows of this set, micro event F1 is {own['clean']:.2f} as "
            f"they are, {own['reverberant']:.2f} with {own['reverberation_seconds']:.2g} s of "
            f"reverberation, and {own['noisy']:.2f} with pink noise {own['snr_db']} dB below them."
        )
    for key, what in GENERATED.items():
        if own := results.get(key):
            facts.append(
                f"On {own['seconds'] / 60:.3g} minutes of generated {what}, the model raises "
                f"{own['false_alarms_per_hour']:,.0f} false alarms an hour and marks "
                f"{own['marked']:.1%} of the time."
            )
    if "other_sounds" in results:
        facts.append("Real sound may raise far more: `evaluate` it on some from the field.")
    return facts


def set_blocks(results: Mapping[str, Any], metrics: Iterable[str], per_class: bool) -> list[Block]:
    """All that a terminal or RESULTS.md says of one set."""
    blocks: list[Block] = [score_rows(results, metrics)]
    blocks += [class_rows(results)] if per_class else []
    blocks += [" ".join(facts(results)) for facts in (protocol_facts, field_facts)]
    blocks += results["notes"]
    for heading, rows, key in further_tables(results):
        blocks += [Heading(heading, 3), rows, key]
    return blocks


def plain_summary(results: Mapping[str, Any], per_class: bool = False) -> str:
    return document(set_blocks(results, TITLES, per_class))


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


def document(blocks: Iterable[Block], suffix: str = ".txt") -> str:
    """Headings, paragraphs and tables, in the format that a file of that suffix has."""
    write = {".txt": _plain, ".md": _markdown, ".tex": _latex}[suffix]
    return "\n\n".join(write(block) for block in blocks if block)


def _padded(rows: Rows, escape: Callable[[str], str] = str) -> Rows:
    rows = [list(map(escape, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [[cell.ljust(width) for cell, width in zip(row, widths, strict=True)] for row in rows]


def _plain(block: Block) -> str:
    if isinstance(block, Heading | str):
        return block if isinstance(block, str) else block.text
    return "\n".join("  ".join(row).rstrip() for row in _padded(block))


def _markdown(block: Block) -> str:
    if isinstance(block, Heading):
        return f"{'#' * block.level} {_markdown(block.text)}"
    if isinstance(block, str):  # An underscore within a word needs no escape.
        escaped = re.sub(r"[\\`*|]|\](?=[(\[:])|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", block)
        return " ".join(escaped.replace("&", "&amp;").replace("<", "&lt;").split())
    header, *body = _padded(block, _markdown)
    rule = ["-" * len(cell) for cell in header]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *body))


def _latex(block: Block) -> str:
    """Tables that need no package. The prose becomes comments, since a paper has its own."""
    if isinstance(block, Heading | str):
        return f"% {' '.join(_plain(block).split())}"
    cells = _padded(block, lambda cell: " ".join(cell.translate(str.maketrans(LATEX)).split()))
    header, *body = (rf"{' & '.join(row)} \\" for row in cells)
    opening, rule = rf"\begin{{tabular}}{{l{'r' * (len(cells[0]) - 1)}}}", r"\hline"
    return "\n".join([opening, rule, header, rule, *body, rule, r"\end{tabular}"])
