"""Has the field's own scorers check our figures, in their own environment."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sed.errors import UserError
from sed.formats.scores import find_score_tables
from sed.reporting.scored_set import ScoredSet
from sed.reporting.tables import title
from sed.scoring import Collar, evaluate, events_from_scores
from sed.scoring.f_scores import collar_pairs

THRESHOLDS = np.linspace(0.01, 0.99, 50)  # DCASE's operating points.
TOLERANCE = 1e-6
DIFFERS = "DIFFERS"
SCRIPT = Path("utils", "official_score.py")
CHECKED = {
    "sed_eval": (
        *("event_f1", "event_f1_micro", "event_error_rate_micro"),
        *("segment_f1", "segment_f1_micro", "segment_error_rate_micro"),
    ),
    "sed_scores_eval": ("psds1", "psds2"),
    "psds_eval": ("psds1", "psds2"),
}


def find_script() -> Path:
    """In the recipe that is being run, or else in the checkout that holds this package."""
    for root in Path.cwd(), Path(__file__).resolve().parents[2]:
        if (root / SCRIPT).is_file():
            return root / SCRIPT
    raise UserError(f"{SCRIPT} is not here: run from a recipe's folder, or use --official false")


def run_tools(
    scored: ScoredSet, decoded: Path, points: list[pd.DataFrame], python: Path, jobs: int
) -> dict[str, dict[str, Any]]:
    reference = scored.reference
    clips = pd.DataFrame({"filename": reference.recordings, "duration": reference.seconds})
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        options = {"ref": folder / "ref.tsv", "durations": folder / "durations.tsv", "nj": jobs}
        if scored.events is not None:
            options["events"] = decoded / "events.tsv"
            if scored.collar != Collar():  # A recipe may have an older copy of the script.
                options["collar"] = scored.collar.seconds
        if points:
            tables = find_score_tables(decoded / "scores", reference.recordings)
            clips["table"] = [path.name for path in tables.values()]
            options |= {"scores": decoded / "scores", "operating_points": folder / "points"}
            (folder / "points").mkdir()
        files = {"ref.tsv": reference.events, "durations.tsv": clips}
        files |= {f"points/{number}.tsv": point for number, point in enumerate(points)}
        for name, table in files.items():
            table.to_csv(folder / name, sep="\t", index=False)
        arguments = [f"--{name}={value}" for name, value in options.items()]
        done = subprocess.run([python, find_script(), *arguments], capture_output=True, text=True)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}"
        raise UserError(
            f"the official scorers failed under {python} ({reason}): "
            "`make -C tools official` builds their environment"
        )
    return json.loads(done.stdout)


def verdict(scored: ScoredSet, metric: str, ours: float, theirs: float | None) -> str:
    """Agreement, one of the differences in docs/scoring.md, or `DIFFERS`."""
    if theirs is None:
        return "the tool gives NaN"
    if abs(ours - theirs) <= TOLERANCE:
        return "agrees"
    classes = [own for own in scored.results["per_class"].values() if own["events"]]
    if metric in ("psds1", "psds2") and len(classes) == 1 and theirs == 0:
        return "the tool gives 0 whenever there is only one class"
    if metric in ("event_f1", "segment_f1"):
        kept = [own[metric] for own in classes if own["detections"]]
        if kept and abs(np.mean(kept) - theirs) <= TOLERANCE:
            return "agrees, but for the classes never detected, which the tool skips"
    if metric == "event_error_rate_micro":
        # Each pairing that is a matter of choice can make or unmake one substitution.
        truth, found = scored.reference.spans, scored.reference.encode(scored.events)
        true, detected = collar_pairs(truth, found, scored.collar)
        choices = 2 * len(true) - len(set(true)) - len(set(detected))
        if abs(ours - theirs) <= choices / max(len(truth), 1) + TOLERANCE:
            return "agrees, but for the choice among equally good matchings"
    return DIFFERS


def official_checks(
    scored: ScoredSet, decoded: Path, python: Path, jobs: int
) -> list[dict[str, Any]]:
    """A row for each figure that both we and an official tool give."""
    if not python.is_file():
        raise UserError(f"{python} is missing: `make -C tools official` makes it")
    reference, points = scored.reference, []
    ours = dict.fromkeys(CHECKED, scored.results)
    if scored.scores is not None:
        points = [events_from_scores(scored.scores, reference.classes, t) for t in THRESHOLDS]
        ours["psds_eval"] = evaluate(reference, operating_points=points)
    checks = []
    for tool, figures in run_tools(scored, decoded, points, python, jobs).items():
        for metric in CHECKED[tool]:
            mine, theirs = ours[tool][metric], figures.get(metric)
            kind = f", {ours[tool]['protocol']['psds_kind']}" if "psds" in metric else ""
            refusal = "error" in figures and f"the tool cannot score this: {figures['error']}"
            checks.append(
                {
                    "metric": metric,
                    "title": title(metric) + kind,
                    "tool": tool,
                    "ours": mine,
                    "official": theirs,
                    "verdict": refusal or verdict(scored, metric, mine, theirs),
                }
            )
    return checks
