"""Each metric's value on each bootstrap resample, kept so that runs can be paired later."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from sed.errors import UserError
from sed.formats.files import atomic_path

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
