"""Copying a model's folder."""

import shutil
from pathlib import Path

from sed.experiment.leakage import HISTORY
from sed.runtime.model_card import CODE, MEMBERS, MODEL_CARD, MODEL_GRAPH, MODEL_WEIGHTS


def copy_model(source: Path, target: Path) -> None:
    """Without whatever else its owner keeps in the folder."""
    target.mkdir(parents=True, exist_ok=True)
    for name in MODEL_CARD, MODEL_WEIGHTS, MODEL_GRAPH, HISTORY, CODE, MEMBERS:
        if (source / name).is_dir():
            shutil.copytree(
                source / name, target / name, ignore=shutil.ignore_patterns("__pycache__")
            )
        elif (source / name).exists():
            shutil.copyfile(source / name, target / name)
