"""Stage 5: tune the post-processing of a trained phase, and export the model."""

import logging
import shutil
from pathlib import Path
from typing import Any

import numpy as np

import sed
from sed.config import Decoding, System
from sed.data.store import AudioStore
from sed.experiment.leakage import marks_of, read_heard, refuse_moved, write_heard
from sed.experiment.record import WEIGHTS, PhaseRecord
from sed.experiment.sets import cache_for, load_predictor, predict_set, reference_of
from sed.experiment.tuning import tune
from sed.formats.datadir import read_data_folder
from sed.formats.files import atomic_folder, atomic_path, digest, file_digest, move_aside
from sed.progress import progress
from sed.runtime.card import MODEL_CARD, MODEL_WEIGHTS, ModelCard
from sed.runtime.outputs import Outputs
from sed.runtime.postprocessing import PostProcessing
from sed.runtime.predictor import Predictor

log = logging.getLogger(__name__)

AFTER_THE_NETWORK = ("threshold", "median_seconds", "tune")


def export_model(
    phase: Path, decoding: Decoding, datadir: Path, dumpdir: Path, device: str | None
) -> None:
    record = PhaseRecord.finished(phase, "`./run.sh --stage 2` trains it")
    system, target = System.of(record.settings), phase.parent / "model"
    weights = file_digest(phase / WEIGHTS)
    store = None
    if set(decoding.tune) != {"none"} and "detection" in system.tasks:
        folder = read_data_folder(datadir / "dev")
        if folder.kind == "strong":
            store = AudioStore(folder, dumpdir, system.sample_rate)
        else:
            log.info("dev has no strong labels, so the fixed post-processing is kept")
    data = store and store.fingerprint()
    provenance = _provenance(phase, record)
    provenance["tuned_on"] = store and "dev"
    heard = read_heard(phase.parent / name for name in provenance["phases"])
    if store is not None:
        refuse_moved(heard, "dev", store)
        heard["dev"] |= marks_of(store)
    provenance["inputs"] = digest([weights, decoding.as_json(), data, provenance])
    if (target / MODEL_CARD).exists() and (target / MODEL_WEIGHTS).exists():
        if file_digest(target / MODEL_WEIGHTS) != weights:
            log.info("Moved the model of other weights aside, to %s", move_aside(target))
        elif ModelCard.read(target).provenance.get("inputs") == provenance["inputs"]:
            log.info("%s is exported and its inputs are unchanged: skipped", target)
            return
    rules = PostProcessing.fixed(decoding, record.classes)
    predictor = load_predictor(record.settings, record.classes, phase / WEIGHTS, decoding, device)
    if store is not None:
        before = {k: v for k, v in decoding.as_json().items() if k not in AFTER_THE_NETWORK}
        kept = phase.parent / "tune" / f"{digest([weights, before, data])}.npz"
        outputs = _outputs(kept, predictor, store)
        rules = tune(
            rules, decoding.tune, outputs, reference_of(store.folder), system.frame_seconds
        )
    with atomic_folder(target) as partial:
        shutil.copyfile(phase / WEIGHTS, partial / MODEL_WEIGHTS)
        ModelCard(tuple(record.classes), system, decoding, rules, provenance).write(partial)
        write_heard(partial, heard)
    log.info("Exported %s", target)


def _outputs(kept: Path, predictor: Predictor, store: AudioStore) -> dict[str, Outputs]:
    """The network's outputs on the set, computed once and then read from `kept`."""
    if kept.exists():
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
    with np.load(kept) as file:
        arrays = dict(file)
    return {
        name: Outputs(arrays.get(f"{n}.frames"), arrays.get(f"{n}.proposals"), arrays[f"{n}.tags"])
        for n, name in enumerate(store.places)
    }


def _provenance(phase: Path, last: PhaseRecord) -> dict[str, Any]:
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
    return {
        "version": sed.__version__,
        "commit": last.commit,
        "seed": last.settings["seed"],
        "selected_on": next((name for name in used if name != "dev"), "dev"),
        "weights": phases[phase.name]["weights"],
        "phases": phases,
    }
