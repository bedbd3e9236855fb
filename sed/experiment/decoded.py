"""What a decoded set was made of, so that stage 7 never scores stale output."""

from pathlib import Path
from typing import Any

from sed.cache import Artifact, digest
from sed.errors import UserError
from sed.files import read_json
from sed.formats.datadir import DataFolder
from sed.formats.text import a_few
from sed.preparation.fingerprints import source_identity
from sed.runtime.model_card import model_fingerprint

DONE = "done.json"
AGAIN = "run stage 6, with `./run.sh --stage 6`"


def decode_stamp(decoded: Path, model: Path, data: DataFolder) -> Artifact:
    """Labels do not count. Nor does audio that is gone: a set can be scored without it."""
    segments = None if data.segments is None else data.segments.drop(columns="event_label").to_csv()
    inputs: dict[str, Any] = {
        "model": model_fingerprint(model),
        "recordings": [sorted(data.durations.items()), segments],
    }
    if _has_audio(data):
        inputs["audio"] = {name: source_identity(source) for name, source in data.audio.items()}
    return Artifact(decoded, DONE, **inputs)


def refuse_stale(decoded: Path, model: Path, data: DataFolder) -> None:
    """An unfinished folder is left to the scoring. One that names no inputs is not stage 6's."""
    if not (decoded / DONE).is_file():
        return
    try:
        inputs = dict(read_json(decoded / DONE)).get("inputs")
    except (UserError, TypeError, ValueError):
        inputs = {}
    if inputs is None:
        return
    if isinstance(inputs, str):
        if _has_audio(data) and inputs != _version1_inputs(model, data):
            raise UserError(f"{decoded} is of another model or of other data: {AGAIN}")
        return
    stamp = decode_stamp(decoded, model, data)
    if not stamp.read():
        raise UserError(f"{stamp.stamp} is damaged: {AGAIN}")
    if changed := stamp.changed_inputs():
        other = "another model" if "model" in changed else "other audio"
        raise UserError(f"{decoded} is the output of {other}: {AGAIN}")
    if damaged := stamp.changed_files():
        raise UserError(f"{a_few(damaged)}: changed, damaged or gone since decoding; {AGAIN}")


def _has_audio(data: DataFolder) -> bool:
    return all(source.path.exists() for source in data.audio.values())


def _version1_inputs(model: Path, data: DataFolder) -> str:
    """Version 1 kept one hash of the model and the samples together."""
    from sed.data.store import fingerprint_without_dump  # Slow to import, and seldom needed.

    rate = read_json(model / "model.json")["system"]["sample_rate"]
    return digest([model_fingerprint(model), fingerprint_without_dump(data, rate)])
