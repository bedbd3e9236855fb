"""What stage 6's output was made of, so that it is not made twice, nor scored when it is stale."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sed.cache import Artifact, digest, file_identity
from sed.data.manifest import source_identity, unlabelled_identity
from sed.errors import UserError
from sed.files import read_json
from sed.formats.text import a_few
from sed.runtime.model_card import model_fingerprint

if TYPE_CHECKING:
    from sed.formats.datadir import DataFolder

DONE = "done.json"
AGAIN = "run stage 6, with `./run.sh --stage 6`"


def decoded_set(folder: Path, model: Path, data: Mapping[str, str]) -> Artifact:
    """`data` is the set's `unlabelled_identity`."""
    decoded = Artifact(folder, DONE, model=model_fingerprint(model))
    decoded.inputs |= data
    return decoded


def refuse_stale(folder: Path, model: Path, data: DataFolder) -> None:
    """An unfinished folder is left to the scoring. One that names no inputs is not stage 6's."""
    with suppress(UserError, TypeError):
        if not (folder / DONE).is_file() or "inputs" not in read_json(folder / DONE):
            return
    audio = None
    with suppress(FileNotFoundError):  # A set can be scored without its audio.
        audio = {n: source_identity(one, file_identity(one.path)) for n, one in data.audio.items()}
    decoded = decoded_set(folder, model, unlabelled_identity(data, audio))
    if not decoded.read():
        raise UserError(f"{decoded.stamp} is damaged, or of an earlier release: {AGAIN}")
    if changed := decoded.changed_inputs():
        other = "another model" if "model" in changed else "other audio"
        raise UserError(f"{folder} is the output of {other}: {AGAIN}")
    if damaged := decoded.changed_files():
        raise UserError(f"{a_few(damaged)}: changed, damaged or gone since decoding; {AGAIN}")


def robustness_figures(exp: Path) -> Artifact:
    """Its notes have the figures, and under `degraded` those of each `set_identity`."""
    return Artifact(exp / "decode", "event_free.json", model=model_fingerprint(exp / "model"))


def set_identity(data: Path) -> str:
    return digest([file_identity(path) for path in sorted(data.glob("[!.]*")) if path.is_file()])


def read_robustness(exp: Path, data: Path) -> dict[str, Any]:
    """What stage 6 has measured of this model, in general and on the set in `data`."""
    figures = robustness_figures(exp)
    notes = figures.read() if figures.is_current() else {}
    found = {key: notes[key] for key in ("event_free", "other_sounds") if key in notes}
    if (identity := set_identity(data)) in notes.get("degraded", ()):
        found["degraded"] = notes["degraded"][identity]
    return found
