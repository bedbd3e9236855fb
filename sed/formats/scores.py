"""Frame scores, and sed_scores_eval's folder of tables: `onset`, `offset`, a column per class."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

import numpy as np
import pandas as pd

from sed.formats.files import atomic_path

LONGEST_NAME = 180  # Bytes; leaves room under the usual 255 for the name of a partial file.


@dataclass(frozen=True)
class FrameScores:
    """`values[t, c]` is class c's score from `times[t]` to `times[t + 1]`: (T, C) and (T + 1,)."""

    times: np.ndarray
    values: np.ndarray


def score_table_name(recording: str) -> str:
    """`x.wav` gives `x.tsv`, as in DCASE. Every id gets a flat, visible name of its own."""
    stem = recording.removesuffix(".wav")
    name = quote(stem, safe="")
    if stem == recording:
        name += "%"  # Sets `x` apart from `x.wav`; no quoted text ends so.
    if name.startswith(".") or not name:
        name = "%%" + name
    if len(name) > LONGEST_NAME:
        name = f"{name[: LONGEST_NAME - 20]}%%{hashlib.sha256(name.encode()).hexdigest()[:16]}"
    return f"{name}.tsv"


def write_score_table(path: Path, scores: FrameScores, classes: Sequence[str]) -> None:
    times = np.round(scores.times.astype(float), 6)
    frames = pd.DataFrame({"onset": times[:-1], "offset": times[1:]})
    table = pd.concat([frames, pd.DataFrame(scores.values, columns=list(classes))], axis=1)
    with atomic_path(path) as partial:
        table.to_csv(partial, sep="\t", index=False, lineterminator="\n")
