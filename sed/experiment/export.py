"""Stage 5: tune the post-processing of a trained phase, and export the model."""

import logging
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np

import sed
from sed.cache import Artifact, digest, file_identity
from sed.config import Decoding, System
from sed.data.store import AudioStore, dumped
from sed.errors import UserError
from sed.experiment.leakage import DataHistory
from sed.experiment.record import WEIGHTS, PhaseRecord
from sed.experiment.sets import cache_for, load_predictor, predict_set
from sed.experiment.tuning import tune, tune_for_purpose
from sed.files import atomic_folder, atomic_path, carry_over, move_aside
from sed.formats.datadir import read_data_folder
from sed.progress import progress
from sed.runtime.model_card import MEMBERS, MODEL_CARD, MODEL_WEIGHTS, ModelCard, copy_code
from sed.runtime.outputs import Outputs
from sed.runtime.postprocessing import PostProcessing
from sed.runtime.predictor import Predictor
from sed.scoring import Collar
from sed.scoring.inputs import reference_of

log = logging.getLogger(__name__)

STAMP = ".exported.json"


class Candidate(NamedTuple):
    """A model that is yet to be tuned and written."""

    card: ModelCard
    history: DataHistory
    weights: str
    """Their identity."""
    load: Callable[[], Predictor]
    copy: Callable[[Path], None]
    """Puts the weights, and any code, in the model's folder."""


def export_model(
    phase: Path, decoding: Decoding, datadir: Path, dumpdir: Path, device: str | None
) -> None:
    record = PhaseRecord.finished(phase, "`./run.sh --stage 2` trains it")
    system, weights = System.of(record.settings), phase / WEIGHTS
    provenance, history = _provenance(phase, record)
    provenance |= {"tuned_on": None, "code": _code_identity(system)}
    rules = PostProcessing.fixed(decoding, record.classes)

    def load() -> Predictor:
        return load_predictor(record.settings, record.classes, weights, decoding, device)

    def copy(target: Path) -> None:
        shutil.copyfile(weights, target / MODEL_WEIGHTS)
        copy_code(system, target)

    card = ModelCard(tuple(record.classes), system, decoding, rules, provenance)
    candidate = Candidate(card, history, file_identity(weights), load, copy)
    export(candidate, phase.parent, datadir, dumpdir)


def export(model: Candidate, exp: Path, datadir: Path, dumpdir: Path) -> None:
    """Tune it on dev as its card says, and write it to the experiment's `model`."""
    card, history, target = model.card, model.history, exp / "model"
    system, decoding, store = card.system, card.decoding, None
    if decoding.needs_dev and "detection" in system.tasks:
        folder = read_data_folder(datadir / "dev")
        if folder.kind == "strong":
            store = (dumped if card.members else AudioStore)(folder, dumpdir, system.sample_rate)
        else:
            log.info("dev has no strong labels, so the fixed post-processing is kept")
    data = store and store.fingerprint()
    provenance, rules = (
        card.provenance | ({"tuned_on": "dev"} if store else {}),
        card.postprocessing,
    )
    inputs = {"weights": model.weights, "rest": [decoding.as_json(), data, provenance]}
    if _is_exported(Artifact(target, STAMP, **inputs)):
        log.info("%s is exported and its inputs are unchanged: skipped", target)
        return
    if store is not None:
        history.refuse_leakage("dev", store)
        history.add("dev", store)
    predictor = model.load()
    if store is not None:
        network = [model.weights, provenance.get("code"), decoding.before_postprocessing()]
        outputs = _outputs(exp / "tune" / f"{digest([*network, data])}.npz", predictor, store)
        dev = outputs, reference_of(store.folder), system.frame_seconds
        rules = tune(rules, decoding.tune, *dev, Collar(decoding.collar))
        rules, expected = tune_for_purpose(rules, decoding, *dev)
        provenance = provenance | {"thresholds": expected}  # A new dict: `inputs` holds the old.
    with atomic_folder(target) as partial:
        model.copy(partial)
        replace(card, postprocessing=rules, provenance=provenance).write(partial)
        history.write(partial)
        Artifact(partial, STAMP, **inputs).save(filter(Path.is_file, sorted(partial.rglob("*"))))
        _take_over(target, partial)
    log.info("Exported %s", target)


def _code_identity(system: System) -> list[str]:
    """Of the user's own parts: an edit of their code makes another model."""
    with TemporaryDirectory() as scratch:
        copy_code(system, Path(scratch))
        return [file_identity(path) for path in sorted(Path(scratch).rglob("*.py"))]


def _is_exported(stamp: Artifact) -> bool:
    """A model.json that the user edited, and that still opens, stands until an input changes."""
    home = stamp.path
    if stamp.changed_inputs() or set(stamp.changed_files()) - {home / MODEL_CARD}:
        return False
    try:
        ModelCard.read(home)
    except UserError:
        return False
    return True


def _take_over(old: Path, new: Path) -> None:
    """The new model gets the user's files. Other weights, and edited files, are kept aside."""
    stamp = Artifact(old, STAMP)
    if _weights_in(old) - _weights_in(new):
        carry_over(old, new, stamp.files())
        log.info("Moved the model of other weights aside, to %s", move_aside(old))
    else:
        stamp.keep_edits([old / MODEL_CARD])
        carry_over(old, new, stamp.files())


def _weights_in(model: Path) -> set[str]:
    own = [*model.glob(MODEL_WEIGHTS), *(model / MEMBERS).rglob(MODEL_WEIGHTS)]
    return set(map(file_identity, own))


def _outputs(kept: Path, predictor: Predictor, store: AudioStore) -> dict[str, Outputs]:
    """The network's outputs on the set, computed once and then read from `kept`."""
    stamp = Artifact(kept)
    if stamp.is_current():
        log.info("Tuning on the stored outputs in %s", kept)
    else:
        found = predict_set(predictor, store, cache_for(predictor, store), together=True)
        arrays: dict[str, Any] = {
            f"{n}.{field}": array
            for n, (_, outputs) in enumerate(progress(found, "dev", total=len(store.places)))
            for field, array in outputs._asdict().items()
            if array is not None
        }
        with atomic_path(kept) as partial:
            np.savez(partial, **arrays)
        stamp.save([kept])
    with np.load(kept) as file:
        arrays = dict(file)
    return {
        name: Outputs(arrays.get(f"{n}.frames"), arrays.get(f"{n}.proposals"), arrays[f"{n}.tags"])
        for n, name in enumerate(store.places)
    }


def _provenance(phase: Path, last: PhaseRecord) -> tuple[dict[str, Any], DataHistory]:
    chain = {phase.name: last}
    while earlier := next(reversed(chain.values())).settings["init"]:
        chain[earlier] = PhaseRecord.finished(
            phase.parent / earlier, "`./run.sh --stage 2` trains it"
        )
    phases = {
        name: {"settings": record.settings, "data": record.data, **(record.result or {})}
        for name, record in reversed(chain.items())
    }
    used = [record.settings["valid_set"] for record in chain.values()]
    history = DataHistory.read(phase.parent / name for name in phases)
    used += [ancestor["selected_on"] for ancestor in history.ancestors]
    provenance = {
        "version": sed.__version__,
        "commit": last.commit,
        "seed": last.settings["seed"],
        "selected_on": next((name for name in used if name != "dev"), "dev"),
        "weights": phases[phase.name]["weights"],
        "phases": phases,
        "ancestors": history.ancestors,
    }
    return provenance, history
