"""Each metric's value on each bootstrap resample, kept so that runs can be paired later."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from sed.errors import UserError
from sed.formats.files import atomic_path

RESAMPLES = "resamples.safetensors"
Resamples = dict[str, dict[str, np.ndarray]]  # By set, then by metric; entry 0 is the set itself.


def write_resamples(exp: Path, sets: Mapping[str, Mapping[str, np.ndarray]]) -> None:
    arrays = {
        f"{name}/{metric}": np.ascontiguousarray(values)
        for name, metrics in sets.items()
        for metric, values in metrics.items()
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
