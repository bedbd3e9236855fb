"""What training left in an experiment's folder."""

import json
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sed.errors import UserError
from sed.reporting.resamples import RESAMPLES
from sed.runtime.card import ModelCard

RESULTS_VERSION = 1
REPORTS = ("results.json", "RESULTS.md", "report.html", "thresholds.tsv", RESAMPLES)
Series = dict[int, float]  # A metric by step.
History = dict[str, dict[str, Series]]  # By split, then by metric.


def read_model(exp: Path) -> dict[str, Any]:
    return ModelCard.read(exp / "model").as_json()


def history_path(exp: Path, phase: str) -> Path:
    return exp / phase / "history.jsonl"


def read_history(path: Path) -> History:
    history: History = {"train": {}, "dev": {}}
    try:
        entries = [*map(json.loads, path.read_bytes().splitlines())] if path.exists() else []
    except ValueError as error:
        raise UserError(f"{path} is damaged: delete it to do without its curves") from error
    for entry in entries:
        step, split = entry.pop("step"), history.setdefault(entry.pop("split"), {})
        for metric, value in entry.items():
            if isinstance(value, int | float) and math.isfinite(value):
                split.setdefault(metric, {})[step] = value
    return history


def read_histories(exp: Path, phases: Iterable[str]) -> dict[str, History]:
    return {phase: read_history(history_path(exp, phase)) for phase in phases}


def selection_notes(provenance: dict[str, Any], name: str) -> list[str]:
    """Warnings for a reported set that training has looked at."""
    uses = {"selected_on": "The checkpoint was selected", "tuned_on": "Post-processing was tuned"}
    return [
        f"{use} on {name}, the set reported here, so these figures are optimistic."
        for key, use in uses.items()
        if provenance.get(key) == name
    ] + provenance.get("leakage", {}).get(name, [])
