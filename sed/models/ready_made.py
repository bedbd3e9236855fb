"""Published classifiers, converted once into ordinary model folders in the cache."""

import logging
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from sed import __version__
from sed.cache import Artifact, cache_folder, digest, file_identity
from sed.config import Decoding, System
from sed.download.weights import PublishedFile, fetch
from sed.errors import UserError
from sed.models import audioset
from sed.runtime.hardware import runs_graphs
from sed.runtime.model_card import MODEL_CARD, MODEL_GRAPH, MODEL_WEIGHTS, ModelCard
from sed.runtime.postprocessing import PostProcessing

log = logging.getLogger(__name__)


class ReadyMade(NamedTuple):
    weights: PublishedFile
    classes: audioset.ClassList
    settings: dict[str, Any]
    """Keys of `System` and `Decoding`. The encoder must have `read_classifier`."""


def _strong(encoder: str, weights: PublishedFile, width: int) -> ReadyMade:
    """With the authors' median of nine frames, and the middle one of their thresholds."""
    network = {"encoder": encoder, "width": width, "frame_seconds": 0.04}
    decoding = {"threshold": 0.2, "median_seconds": "0.36", "window_overlap": 0.1}
    return ReadyMade(weights, audioset.STRONG_CLASSES, network | decoding)


READY_MADE = {
    "yamnet": ReadyMade(
        audioset.YAMNET,
        audioset.YAMNET_CLASSES,
        {
            "encoder": "yamnet_patches",
            "width": 1024,
            "window_seconds": 10.08,
            "frame_seconds": 0.096,  # Five to a patch's step, interpolated.
            "window_overlap": 0.095,  # Two steps: a window's outer patches are partly mirrored.
            "threshold": 0.07,  # docs/pretrained.md says how it was chosen.
            "median_seconds": "0",
        },
    ),
    "frame_mn06": _strong("frame_mn06", audioset.FRAME_MN06, 576),
    "frame_mn10": _strong("frame_mn10", audioset.FRAME_MN10, 960),
    "beats": _strong("beats", audioset.BEATS, 768),
    "atst_frame": _strong("atst_frame", audioset.ATST_FRAME, 768),
}
COMMON = {"context": "identity", "frame_head": "pooled", "hop_seconds": 0.01}


def model_folder(name_or_dir: str | PathLike[str]) -> Path:
    """The folder that a user names, or that of a ready-made model. Only converting needs torch."""
    path = Path(name_or_dir).expanduser()
    name = str(path).lower()
    # A folder of that name wins, unless it holds something else, such as the model's detections.
    if name in READY_MADE and not any((path / f).exists() for f in (MODEL_CARD, MODEL_WEIGHTS)):
        return _converted(name)
    if len(path.parts) == 1 and not path.exists():
        names = ", ".join(READY_MADE)
        raise UserError(f"{path} is not a model folder, nor a ready-made model ({names})")
    return path.parent if path.name in (MODEL_CARD, MODEL_WEIGHTS, MODEL_GRAPH) else path


def is_ready_made(card: ModelCard) -> bool:
    return "published" in card.provenance


def fine_tuning_settings(card: ModelCard) -> dict[str, Any]:
    """What a ready-made model changes in a recipe, which keeps its window, frames and decoder."""
    keys = ("method", "sample_rate", "encoder", "pooling", "branch", "width", "heads", *COMMON)
    return {key: getattr(card.system, key) for key in keys} | {"local_seconds": 0.0}


def _settings(name: str) -> dict[str, Any]:
    """They learned from videos, which are far louder than many field recordings."""
    return {"method": name, "level": "raised"} | COMMON | READY_MADE[name].settings


def _converted(name: str) -> Path:
    model = READY_MADE[name]
    class_file, weights = fetch(model.classes.file), fetch(model.weights)
    sources = [file_identity(weights), file_identity(class_file), _settings(name), __version__]
    folder = cache_folder() / "models" / f"{name}-{digest(sources)}"
    converted = Artifact(folder, ".converted.json")
    if not converted.is_current():  # Asked first, since a cache that is filled may be read-only.
        with converted.building(keep_edits=False) as partial:
            if partial:
                log.info("Converting %s, once, into %s", name, folder)
                _write(name, weights, model.classes.read(class_file), partial)
    return folder


def _write(name: str, weights: Path, classes: tuple[str, ...], folder: Path) -> None:
    if not find_spec("torch"):
        raise UserError(
            f"converting {name} needs torch: where that is installed, run "
            f"`sed-recipes export --model {name} --out DIR`, and bring that folder here"
        )
    import torch

    from sed.models.network import Network
    from sed.models.weights import load_pretrained, snapshot, write_weights

    model = READY_MADE[name]
    settings = _settings(name)
    system, decoding = System.of(settings), Decoding.of(settings)
    with torch.random.fork_rng(devices=[]):
        network: Any = Network(system, classes)
    load_pretrained(network, {type(network.encoder): weights})
    try:
        network.frame_head.classify.load_state_dict(network.encoder.read_classifier(weights))
    except (KeyError, RuntimeError) as error:
        raise UserError(
            f"{weights} lacks the classifier of {name}: replace it with {model.weights.url}"
        ) from error
    write_weights(folder / MODEL_WEIGHTS, snapshot(network))
    provenance = {"published": model.weights.url, "licence": model.weights.licence}
    rules = PostProcessing.fixed(decoding, classes)
    ModelCard(classes, system, decoding, rules, provenance).write(folder)
    if runs_graphs():
        from sed.models.onnx_export import add_graph

        add_graph(folder)
