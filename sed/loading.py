"""Opening an exported model on the back end that suits it, or several as an ensemble."""

import logging
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.util import find_spec
from os import PathLike
from pathlib import Path

from sed import __version__
from sed.cache import digest, file_identity
from sed.config import Decoding
from sed.config.decoding import SAMPLING_KEYS
from sed.errors import UserError
from sed.labels.classes import find_class, named_classes
from sed.models.ready_made import model_folder
from sed.runtime.detector import Detector
from sed.runtime.ensemble import Ensemble, joint_card
from sed.runtime.hardware import BACKENDS, runs_graphs, torch_has_gpu
from sed.runtime.model_card import (
    MODEL_GRAPH,
    MODEL_WEIGHTS,
    ModelCard,
    allow_code,
    allow_parts,
    member_folders,
    networks_in,
    outputs_fingerprint,
)
from sed.runtime.outputs import Backend
from sed.runtime.predictor import Predictor

log = logging.getLogger(__name__)
Models = str | PathLike[str] | Iterable[str | PathLike[str]]


def load_detector(
    models: Models,
    device: str | None,
    trust_code: bool,
    backend: str,
    classes: Iterable[str] | None,
    **sampling: int,
) -> Detector:
    if unknown := sampling.keys() - set(SAMPLING_KEYS):
        raise TypeError(f"unknown settings {sorted(unknown)}; there are {SAMPLING_KEYS}")
    if backend not in BACKENDS:
        raise UserError(f"backend is {backend!r}: choose from {', '.join(BACKENDS)}")

    def opened(folder: Path) -> Detector:
        card = ModelCard.read(folder)
        allow_parts(card.postprocessing.user_parts, folder, trust_code)
        if card.members:
            return ensemble_of(card, list(map(opened, member_folders(folder, card.members))))
        card = replace(card, decoding=Decoding.of(card.decoding.as_json() | sampling))
        chosen = open_backend(folder, card, device, trust_code, backend)
        return Detector(Predictor(chosen, card.system, card.decoding), card.postprocessing)

    if len(folders := model_folders(models)) > 1:
        return ensemble_of(card_of(folders, classes), list(map(opened, folders)))
    return opened(folders[0]) if classes is None else opened(folders[0]).select(classes)


def ensemble_of(card: ModelCard, members: Sequence[Detector]) -> Detector:
    backend = Ensemble(card, [(member.predictor, member.classes) for member in members])
    return Detector(Predictor(backend, card.system, card.decoding), card.postprocessing)


def model_folders(models: Models) -> list[Path]:
    given = [models] if isinstance(models, str | PathLike) else list(models)
    if not given:
        raise UserError("no model is named: give a model's folder, or a list of them")
    return list(map(model_folder, given))


def card_of(models: Models, classes: Iterable[str] | None = None) -> ModelCard:
    """One model's own card, or that of several as an ensemble, of their `classes` if given."""
    members = [(folder, ModelCard.read(folder)) for folder in model_folders(models)]
    if len(members) == 1:
        return members[0][1]
    if classes is not None:
        names = [classes] if isinstance(classes, str) else classes
        classes = named_classes(names, members[0][1].classes)
    return joint_card(members, classes)


def shared_classes(models: Models) -> list[str]:
    first, *others = map(ModelCard.read, model_folders(models))
    return [label for label in first.classes if all(find_class(label, c.classes) for c in others)]


def scores_identity(models: Models, detector: Detector) -> str:
    """Of all that decides what `detector`, which was loaded from `models`, says of some audio."""
    folders, backend = model_folders(models), detector.predictor.backend
    members = backend.predictors if isinstance(backend, Ensemble) else [detector.predictor]
    # A user's part may also be installed, and so lie outside the model's folder.
    cards = [ModelCard.read(home) for folder in folders for home in networks_in(folder)]
    packages = {part.split(":")[0].split(".")[0] for c in cards for part in c.system.user_parts}
    modules = (one for name, one in sorted(sys.modules.items()) if name.split(".")[0] in packages)
    files = (Path(vars(module).get("__file__") or "") for module in modules)
    code = [file_identity(file) for file in files if file.is_file()]
    runners = [type(member.backend).__name__ for member in members]
    stored = list(map(outputs_fingerprint, folders))
    return digest([__version__, stored, detector.classes, runners, code])


def open_backend(
    folder: Path, card: ModelCard, device: str | None, trust_code: bool, backend: str
) -> Backend:
    if graph := _graph(folder, card, device, trust_code, backend):
        return graph
    allow_code(card.system, folder, trust_code)
    from sed.models.backend import TorchBackend, load_network

    network = load_network(card.system, card.classes, folder / MODEL_WEIGHTS, device)
    return TorchBackend(network, card.decoding)


def _graph(
    folder: Path, card: ModelCard, device: str | None, trust_code: bool, backend: str
) -> Backend | None:
    """The model's graph, or None where torch is to run it."""
    has_torch = find_spec("torch") is not None
    if not (folder / MODEL_WEIGHTS).is_file():
        if backend == "torch":
            raise UserError(f"{folder} has no {MODEL_WEIGHTS}, which torch needs: drop --backend")
        backend = "onnx"
    if backend == "torch" or str(device or "cpu").partition(":")[0] != "cpu":
        if backend == "onnx":
            raise UserError(f"backend onnx runs on the CPU, not on {device}")
        if not has_torch:
            raise UserError("this is a light install, without torch: it runs graphs, on the CPU")
        return None
    may_build = trust_code or not card.system.user_parts
    if backend == "auto" and not device and may_build and torch_has_gpu():
        return None
    falls_back = backend == "auto" and has_torch
    if falls_back and not runs_graphs():
        return None
    mend = f"`sed-recipes export --model {folder} --out DIR` makes one"
    mend += "" if has_torch else ", on a machine with torch"
    if not (folder / MODEL_GRAPH).is_file():
        if falls_back:
            return None
        raise UserError(f"{folder} has no graph: {mend}")
    from sed.runtime.onnx import open_graph

    try:
        return open_graph(folder, card)
    except UserError as error:
        if not falls_back:
            raise UserError(f"{error}, so a new graph is needed: {mend}") from error
        log.warning("warning: %s, so torch runs the model. For a new graph, %s.", error, mend)
        return None
