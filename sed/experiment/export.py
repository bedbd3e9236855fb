"""Stage 5: tune the post-processing of a trained phase or an ensemble, and export the model.

Finding that the model is up to date imports no torch, so the rest is imported where it is used.
"""

from __future__ import annotations

import logging
import shutil
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import sed
from sed.cache import Artifact, digest, file_identity
from sed.config import Decoding, System
from sed.config.parts import code_digest
from sed.data.manifest import DumpManifest
from sed.errors import UserError
from sed.experiment.phase import RECORD, WEIGHTS, PhaseRecord, ancestry
from sed.files import carry_over, move_aside
from sed.runtime.hardware import runs_graphs
from sed.runtime.model_card import (
    CODE,
    HISTORY,
    MEMBERS,
    MODEL_CARD,
    MODEL_GRAPH,
    MODEL_WEIGHTS,
    ModelCard,
    copy_code,
)
from sed.runtime.outputs import Outputs
from sed.runtime.postprocessing import PostProcessing

if TYPE_CHECKING:
    from sed.data.store import AudioStore
    from sed.experiment.leakage import DataHistory
    from sed.runtime.predictor import Predictor

log = logging.getLogger(__name__)
STAMP = ".exported.json"


class Export:
    """An experiment's `model`. `network` is whatever decides the network's outputs."""

    def __init__(
        self, exp: Path, card: ModelCard, datadir: Path, dumpdir: Path, network: Any, **inputs: Any
    ) -> None:
        self.exp, self.card, self.network, self.dev = exp, card, network, None
        if card.decoding.needs_dev and "detection" in card.system.tasks:
            dev = DumpManifest.open(datadir / "dev", dumpdir, card.system.sample_rate)
            if dev.notes["kind"] == "strong":
                self.dev = dev
            else:
                log.info("dev has no strong labels, so the fixed post-processing is kept")
        if self.dev and card.members:  # Stage 1 did not know their rate.
            from sed.data.store import dumped

            dumped(self.dev.folder, dumpdir, card.system.sample_rate)
        self.data = self.dev and self.dev.fingerprint()
        inputs |= {"network": network, "card": card.as_json(), "data": self.data}
        if own := card.decoding.user_parts:
            inputs["code"] = code_digest(own)
        self.model = Artifact(exp / "model", STAMP, **inputs)

    def is_current(self) -> bool:
        """A model.json that the user edited, and that opens, stands until an input changes."""
        model = self.model
        if not (model.changed_inputs() or set(model.changed_files()) - {model.path / MODEL_CARD}):
            with suppress(UserError):
                ModelCard.read(model.path)
                log.info("%s is exported and its inputs are unchanged: skipped", model.path)
                return True
        return False

    def write(
        self,
        card: ModelCard,
        history: DataHistory,
        predictor: Predictor,
        fill: Callable[[Path], None],
    ) -> None:
        """Tune `card` on dev. `fill` puts the weights and all else beside it."""
        if self.dev:
            from sed.data.store import AudioStore

            store = AudioStore(self.dev.folder, self.dev.dumpdir, self.dev.sample_rate)
            history.refuse_leakage("dev", store)
            history.add("dev", store)
            made_of = [self.network, card.decoding.before_postprocessing(), self.data]
            card = _tuned(card, predictor, store, self.exp / "tune" / f"{digest(made_of)}.npz")
        target, ours, backup = self.model.path, self.model.files(), None
        with self.model.building(force=True) as partial:
            assert partial
            card.write(partial)
            history.write(partial)
            fill(partial)
            copy_code(card.postprocessing.user_parts, partial)
            if _weights_in(target) - _weights_in(partial):
                backup = move_aside(target)
                log.info("Moved the model of other weights aside, to %s", backup)
            (target / MODEL_GRAPH).unlink(missing_ok=True)
        if backup:  # The user's own files go with the new model.
            listed = [backup / path.relative_to(target) for path in ours]
            carry_over(backup, target, [*listed, backup / MODEL_GRAPH])
        log.info("Exported %s", target)


def export_phase(
    phase: Path, decoding: Decoding, datadir: Path, dumpdir: Path, ngpu: int, graph: bool
) -> None:
    record, exp = PhaseRecord.trained(phase), phase.parent
    chain = dict(reversed(list(ancestry(exp, phase.name))))
    system, weights = System.among(record.settings), phase / WEIGHTS
    rules = PostProcessing.fixed(decoding, record.classes)
    card = ModelCard(tuple(record.classes), system, decoding, rules, {"version": sed.__version__})
    network = [file_identity(weights), code_digest(system.user_parts)]
    records = [file_identity(folder / RECORD) for folder in chain]
    graph = graph and runs_graphs()
    export = Export(exp, card, datadir, dumpdir, network, records=records, graph=graph)
    if export.is_current():
        return
    from sed.experiment.leakage import DataHistory
    from sed.experiment.sets import load_predictor
    from sed.training.devices import choose_device

    def fill(model: Path) -> None:
        shutil.copyfile(weights, model / MODEL_WEIGHTS)
        copy_code(system.user_parts, model)
        with suppress(FileNotFoundError):  # It is kept if it still fits.
            shutil.copyfile(exp / "model" / MODEL_GRAPH, model / MODEL_GRAPH)
        if graph:
            from sed.models.onnx_export import add_graph

            add_graph(model)

    history = DataHistory.read(chain)
    card = replace(card, provenance=card.provenance | _provenance(chain, history.ancestors))
    predictor = load_predictor(
        record.settings, card.classes, weights, decoding, choose_device(ngpu)
    )
    export.write(card, history, predictor, fill)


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


def _tuned(card: ModelCard, predictor: Predictor, store: AudioStore, kept: Path) -> ModelCard:
    """The network's outputs on the set are computed once, and then read from `kept`."""
    from sed.experiment.sets import cache_for, predict_set
    from sed.experiment.tuning import tune, tune_for_purpose
    from sed.progress import progress
    from sed.scoring import Collar
    from sed.scoring.inputs import reference_of

    with Artifact(kept).building(keep_edits=False) as partial:
        if partial:
            found = predict_set(predictor, store, cache_for(predictor, store), together=True)
            arrays: dict[str, Any] = {
                f"{n}.{field}": array
                for n, (_, outputs) in enumerate(progress(found, "dev", total=len(store.places)))
                for field, array in outputs._asdict().items()
                if array is not None
            }
            np.savez(partial, **arrays)
        else:
            log.info("Tuning on the stored outputs in %s", kept)
    with np.load(kept) as file:
        arrays = dict(file)
    stored = {
        name: Outputs(arrays.get(f"{n}.frames"), arrays.get(f"{n}.proposals"), arrays[f"{n}.tags"])
        for n, name in enumerate(store.places)
    }
    decoding, dev = card.decoding, (stored, reference_of(store.folder), card.system.frame_seconds)
    rules = tune(
        card.postprocessing,
        decoding.tune,
        *dev,
        Collar(decoding.collar),
        decoding.tune_by,
        decoding.options,
    )
    rules, expected = tune_for_purpose(rules, decoding, *dev)
    provenance = card.provenance | {"tuned_on": "dev", "thresholds": expected}
    return replace(card, postprocessing=rules, provenance=provenance)


def _weights_in(model: Path) -> set[str]:
    own = [*model.glob(MODEL_WEIGHTS), *(model / MEMBERS).rglob(MODEL_WEIGHTS)]
    return set(map(file_identity, own))


def _provenance(chain: dict[Path, PhaseRecord], ancestors: Sequence[Any]) -> dict[str, Any]:
    *_, last = chain.values()
    used = [record.settings["valid_set"] for record in chain.values() if not record.is_skipped]
    used += [ancestor["selected_on"] for ancestor in ancestors]
    return {
        "commit": last.commit,
        "seed": last.settings["seed"],
        "selected_on": next((name for name in used if name != "dev"), "dev"),
        "tuned_on": None,
        "weights": (last.result or {})["weights"],
        "phases": {
            folder.name: {"settings": record.settings, "data": record.data, **(record.result or {})}
            for folder, record in chain.items()
        },
        "ancestors": ancestors,
    }
