"""Opening an exported model on the back end that suits it."""

from os import PathLike
from pathlib import Path

from sed.config import Decoding
from sed.config.decoding import SAMPLING_KEYS
from sed.runtime.card import MODEL_WEIGHTS, ModelCard
from sed.runtime.code import allow_code
from sed.runtime.detector import Detector
from sed.runtime.predictor import Predictor


def load_detector(
    model_dir: str | PathLike[str], device: str | None, trust_code: bool, **sampling: int
) -> Detector:
    if unknown := sampling.keys() - set(SAMPLING_KEYS):
        raise TypeError(f"unknown settings {sorted(unknown)}; there are {SAMPLING_KEYS}")
    card = ModelCard.read(folder := Path(model_dir).expanduser())
    decoding = Decoding.of(card.decoding.as_json() | sampling)
    allow_code(card.system, folder, trust_code)
    from sed.models.backend import TorchBackend, load_network

    network = load_network(card.system, card.classes, folder / MODEL_WEIGHTS, device)
    predictor = Predictor(TorchBackend(network, decoding), card.system, decoding)
    return Detector(predictor, card.postprocessing)
