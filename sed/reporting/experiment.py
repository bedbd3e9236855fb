"""The files of an experiment's folder that reports read and write: histories and resamples."""

import json
import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from sed.errors import UserError
from sed.files import atomic_path
from sed.runtime.model_card import ModelCard

if TYPE_CHECKING:  # The scorer is slow to import, and a report that is up to date needs none.
    from sed.scoring.scorecard import Scorecard

RESAMPLES = "resamples.safetensors"
CORRECTED = ":corrected"  # Ends the key of a metric's resamples less their bias.
Resamples = dict[str, dict[str, np.ndarray]]  # By set, then by metric; entry 0 is the set itself.


def write_resamples(exp: Path, cards: Mapping[str, "Scorecard"]) -> None:
    arrays = {
        f"{name}/{metric}{ending}": values
        for name, card in cards.items()
        for metric in card.values
        for ending, values in zip(("", CORRECTED), card.draws(metric), strict=True)
    }
    with atomic_path(exp / RESAMPLES) as partial:
        partial.write_bytes(save(arrays))


def read_resamples(exp: Path) -> Resamples:
    """Empty if the experiment has none."""
    path = exp / RESAMPLES
    sets: Resamples = {}
    try:
        arrays = load_file(path) if path.exists() else {}
    except SafetensorError as error:
        raise UserError(f"{path} is damaged: delete it and run `./run.sh --stage 7`") from error
    for key, values in arrays.items():
        name, _, metric = key.rpartition("/")
        sets.setdefault(name, {})[metric] = values
    return sets


RESULTS_VERSION = 1
REPORTS = ("results.json", "RESULTS.md", "report.html", "thresholds.tsv", RESAMPLES)
Series = dict[int, float]  # A metric by step.
History = dict[str, dict[str, Series]]  # By split, then by metric.


def read_model(exp: Path) -> dict[str, Any]:
    return ModelCard.read(exp / "model").as_json()


def read_pooled_model(folds: Sequence[Path]) -> dict[str, Any]:
    """The first fold's, without what holds for that fold alone. All must have the same settings."""
    first, *others = models = list(map(read_model, folds))

    def settings(model: dict[str, Any]) -> dict[str, Any]:
        phases = model["provenance"]["phases"]
        trained = {f"{n}.{key}": v for n in phases for key, v in phases[n]["settings"].items()}
        return {key: v for key, v in trained.items() if "teachers" not in key} | model["decoding"]

    for fold, model in zip(folds[1:], others, strict=True):
        if keys := [key for key, v in settings(first).items() if settings(model).get(key) != v]:
            raise UserError(f"{folds[0]} and {fold} differ in {keys[0]}: run every fold alike")
    for label, rule in first["postprocessing"].items():
        if any(m["postprocessing"][label]["threshold"] != rule["threshold"] for m in models):
            rule["threshold"] = None
    first["provenance"] |= {"folds": len(folds), "thresholds": {}}
    return first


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
    pooled = (
        f"The detections of {provenance.get('folds')} folds are scored together. "
        "The model that is described is the first fold's."
    )
    return (
        [
            f"{use} on {name}, the set reported here, so these figures are optimistic."
            for key, use in uses.items()
            if provenance.get(key) == name
        ]
        + provenance.get("leakage", {}).get(name, [])
        + [pooled] * ("folds" in provenance)
    )


def short_names(paths: Sequence[Path]) -> list[str]:
    """The fewest last parts of the paths that tell them all apart, without `exp` if possible."""
    whole = [path.parts for path in paths]
    brief = [(*parts[:-2], parts[-1]) if parts[-2:-1] == ("exp",) else parts for parts in whole]
    # A recipe's tag says little without its method.
    least = 2 if brief != whole else 1
    candidates = (
        [Path(*parts[-count:]).as_posix() for parts in spelling]
        for spelling in (brief, whole)
        for count in range(least, max(map(len, whole)) + 1)
    )
    return next(names for names in candidates if len(set(names)) == len(names))
