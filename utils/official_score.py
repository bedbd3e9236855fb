#!/usr/bin/env python3
"""Score a system with the field's own tools, and print their figures as JSON.

Run it with tools/official/bin/python. sed_eval scores --events, sed_scores_eval --scores, and
psds_eval --operating_points. A tool that cannot score the input gives {"error": why}.
"""

import argparse
import json
import math
import sys
import time
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import pandas as pd

COLUMNS = ["filename", "onset", "offset", "event_label"]
SCENARIOS = {
    "psds1": {"dtc": 0.7, "gtc": 0.7, "cttc": 0.3, "alpha_ct": 0.0},
    "psds2": {"dtc": 0.1, "gtc": 0.1, "cttc": 0.3, "alpha_ct": 0.5},
}
Figures = dict[str, Any]


def read_table(path: Path) -> pd.DataFrame:
    names = {"filename": str, "event_label": str, "table": str}
    return pd.read_csv(
        path,
        sep="\t",
        dtype=names,
        keep_default_na=False,
        na_values=[""],
        float_precision="round_trip",
    )


def read_events(path: Path) -> pd.DataFrame:
    return read_table(path)[COLUMNS].dropna()


def merged(events: pd.DataFrame) -> pd.DataFrame:
    """Both PSDS tools refuse same-class events that overlap."""
    rows: list[list[Any]] = []
    events = events[events["offset"] > events["onset"]]
    for name, onset, offset, label in events.sort_values(
        ["filename", "event_label", "onset"]
    ).values:
        if rows and (rows[-1][0], rows[-1][3]) == (name, label) and onset <= rows[-1][2]:
            rows[-1][2] = max(rows[-1][2], offset)
        else:
            rows.append([name, onset, offset, label])
    return pd.DataFrame(rows, columns=COLUMNS).astype({"onset": float, "offset": float})


def by_recording(events: pd.DataFrame) -> dict[str, list[dict[str, Any]]]:
    return {name: rows.to_dict("records") for name, rows in events.groupby("filename")}


def with_sed_eval(truth: pd.DataFrame, clips: pd.DataFrame, options: argparse.Namespace) -> Figures:
    from sed_eval import sound_event

    events = read_events(options.events)
    classes = sorted({*truth["event_label"], *events["event_label"]})
    scorers = {
        "event": sound_event.EventBasedMetrics(
            classes, t_collar=options.collar, percentage_of_length=0.2
        ),
        "segment": sound_event.SegmentBasedMetrics(classes, time_resolution=1.0),
    }
    true, found = by_recording(truth), by_recording(events)
    figures = {}
    for family, scorer in scorers.items():
        for name in clips["filename"]:
            scorer.evaluate(true.get(name, []), found.get(name, []))
        macro, micro = scorer.results_class_wise_average_metrics(), scorer.results_overall_metrics()
        figures[f"{family}_f1"] = macro["f_measure"]["f_measure"]
        figures[f"{family}_f1_micro"] = micro["f_measure"]["f_measure"]
        figures[f"{family}_error_rate_micro"] = micro["error_rate"]["error_rate"]
    return figures


def with_sed_scores_eval(
    truth: pd.DataFrame, clips: pd.DataFrame, options: argparse.Namespace
) -> Figures:
    from sed_scores_eval import intersection_based, io, segment_based

    names = clips["filename"]
    tables = clips["table"] if "table" in clips else [f"{Path(name).stem}.tsv" for name in names]
    # It divides by each class's count of events, so classes without any are left out.
    columns = ["onset", "offset", *sorted(set(truth["event_label"]))]
    scores = {
        name: io.read_sed_scores(options.scores / table)[columns]
        for name, table in zip(names, tables, strict=True)
    }
    true: dict[str, list[tuple[float, float, str]]] = {name: [] for name in names}
    for name, onset, offset, label in merged(truth).values:
        true[name].append((onset, offset, label))
    others = truth["event_label"].nunique() > 1  # With none to trigger, it fails on cross-triggers.
    started = time.perf_counter()
    figures = {
        name: intersection_based.psds(
            scores,
            true,
            dict(zip(names, clips["duration"], strict=True)),
            dtc_threshold=scenario["dtc"],
            gtc_threshold=scenario["gtc"],
            cttc_threshold=scenario["cttc"] if scenario["alpha_ct"] and others else None,
            alpha_ct=scenario["alpha_ct"] * others,
            alpha_st=1.0,
            max_efpr=100.0,
            num_jobs=options.nj,
        )[0]
        for name, scenario in SCENARIOS.items()
    }
    figures["seconds_in_memory"] = time.perf_counter() - started
    durations = dict(zip(names, clips["duration"], strict=True))
    areas, _ = segment_based.auroc(scores, true, durations, segment_length=1.0, max_fpr=0.1)
    return figures | {"mpauc": areas["mean"]}


def with_psds_eval(
    truth: pd.DataFrame, clips: pd.DataFrame, options: argparse.Namespace
) -> Figures:
    from psds_eval import PSDSEval

    def read_point(path: Path) -> pd.DataFrame:
        events = read_events(path)
        return merged(events[events["event_label"].isin(truth["event_label"])])

    def scorer(dtc: float, gtc: float, cttc: float) -> PSDSEval:
        metadata = clips[["filename", "duration"]]
        return PSDSEval(dtc, gtc, cttc, ground_truth=merged(truth), metadata=metadata)

    points = [read_point(path) for path in sorted(options.operating_points.glob("*.tsv"))]
    figures = {}
    for name, scenario in SCENARIOS.items():
        curve = scorer(scenario["dtc"], scenario["gtc"], scenario["cttc"])
        for point in points:
            curve.add_operating_point(point)
        figures[name] = curve.psds(scenario["alpha_ct"], alpha_st=1.0, max_efpr=100.0).value
    if options.events:
        macro, _ = scorer(0.5, 0.5, 0.3).compute_macro_f_score(read_point(options.events))
        figures["intersection_f1"] = macro
    return figures


def score(arguments: Sequence[str]) -> dict[str, Figures]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ref", type=Path, required=True, help="reference events, TSV")
    parser.add_argument(
        "--durations",
        type=Path,
        required=True,
        help="TSV of filename, duration and, if it is not STEM.tsv, the name of the score `table`",
    )
    parser.add_argument("--events", type=Path, help="detections, TSV")
    parser.add_argument("--scores", type=Path, help="a folder of score tables")
    parser.add_argument("--operating_points", type=Path, help="a folder of TSVs of detections")
    parser.add_argument("--collar", type=float, default=0.2, help="of event F1, in seconds")
    parser.add_argument("--nj", type=int, default=1, help="processes for sed_scores_eval")
    options = parser.parse_args(arguments)
    truth, clips = read_events(options.ref), read_table(options.durations)
    results: dict[str, Figures] = {}
    for tool, source, run in (
        ("sed_eval", options.events, with_sed_eval),
        ("sed_scores_eval", options.scores, with_sed_scores_eval),
        ("psds_eval", options.operating_points, with_psds_eval),
    ):
        if not source:
            continue
        try:
            with redirect_stdout(sys.stderr), warnings.catch_warnings(action="ignore"):
                figures = run(truth, clips, options)
            results[tool] = {k: float(v) if math.isfinite(v) else None for k, v in figures.items()}
        except (ImportError, OSError):
            raise
        except Exception as error:  # The tools refuse some valid inputs, in many ways.
            results[tool] = {"error": f"{type(error).__name__}: {error}"[:200]}
    return results


if __name__ == "__main__":
    print(json.dumps(score(sys.argv[1:]), indent=2))
