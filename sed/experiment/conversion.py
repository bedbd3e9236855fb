"""Writing a checkpoint of a published system's own code as a model folder."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import sed
from sed.cache import Artifact
from sed.config import Decoding, System
from sed.errors import UserError
from sed.files import move_aside, read_json
from sed.formats.audio import find_audio, read_audio
from sed.models.authors import read_checkpoint, settings_shown_by, translated
from sed.models.front_ends.published import SedtFrontEnd
from sed.models.network import Network
from sed.models.published_systems import SYSTEMS
from sed.models.weights import checksum, write_weights
from sed.progress import progress
from sed.runtime.model_card import MODEL_WEIGHTS, ModelCard
from sed.runtime.postprocessing import PostProcessing

log = logging.getLogger(__name__)
SCALER = "encoder.front_ends.0."


@dataclass(frozen=True)
class Conversion:
    """A checkpoint, and what it does not say of itself."""

    path: Path
    system: str
    network: str | None
    classes: Sequence[str]
    front_end: str | None
    scaler: Path | None


def convert(source: Conversion, out: Path, force: bool) -> None:
    card, weights = _converted(source)
    model = Artifact(out, ".converted.json", card=card.as_json(), weights=checksum(weights))
    if not model.is_current() and (out.is_file() or any(out.glob("*"))):
        if not force:
            raise UserError(f"{out} is not empty: name a new folder, or add --force true")
        log.info("Moved what was there aside, to %s", move_aside(out))
    with model.building() as partial:
        if partial:
            write_weights(partial / MODEL_WEIGHTS, weights)
            card.write(partial)
    log.info("Converted into %s" if partial else "%s already holds this model: skipped", out)


def _converted(source: Conversion) -> tuple[ModelCard, dict[str, Tensor]]:
    published = SYSTEMS[source.system]
    theirs = read_checkpoint(source.path, source.system, source.network or published.network)
    classes, settings = tuple(source.classes or published.classes), dict(published.settings)
    settings |= settings_shown_by(theirs)
    settings |= {"front_end": source.front_end} if source.front_end else {}
    if "median_seconds" in settings:  # A class that the authors did not have takes the usual one.
        usual, *own = settings["median_seconds"]
        settings["median_seconds"] = [usual, *(e for e in own if e.partition("=")[0] in classes)]
    system, decoding = System.among(settings), Decoding.of(settings)
    weights = _checked(translated(theirs, source.system, system), system, classes, source)
    if source.system == "sedt":
        weights |= _scaler(source.scaler, system)
    provenance = {"version": sed.__version__, "converted_from": source.path.name, "phases": {}}
    provenance |= {"selected_on": published.selected_on} if published.selected_on else {}
    rules = PostProcessing.fixed(decoding, classes)
    return ModelCard(classes, system, decoding, rules, provenance), weights


def _checked(
    weights: dict[str, Tensor], system: System, classes: Sequence[str], source: Conversion
) -> dict[str, Tensor]:
    """In the network's types. Every tensor must have a place, and every place a tensor."""
    with torch.device("meta"):
        state = Network(system, classes).state_dict()
    state = {name: value for name, value in state.items() if not name.startswith(SCALER)}
    rows = weights.get("frame_head.classify.bias", weights.get("decoder.transformer.tag.bias"))
    if rows is not None and rows.numel() != len(classes):
        raise UserError(
            f"{source.path} scores {rows.numel()} classes, and not {len(classes)}: "
            "give their names, in its order, with --classes"
        )
    shapes = [{name: value.shape for name, value in one.items()} for one in (weights, state)]
    if misfits := sorted({name for name, _ in shapes[0].items() ^ shapes[1].items()}):
        raise UserError(
            f"{source.path} is not the published {system.method}: {len(misfits)} tensors are "
            f"missing, extra or of another size, such as {misfits[0]}"
        )
    if broken := [name for name, value in weights.items() if not value.isfinite().all()]:
        raise UserError(f"{source.path} has values that are not finite, in {broken[0]}")
    return {name: weights[name].to(one.dtype).contiguous().clone() for name, one in state.items()}


def _scaler(path: Path | None, system: System) -> dict[str, Tensor]:
    """Each band's mean and deviation over SEDT's training set."""
    if path is None:
        raise UserError(
            "SEDT's checkpoint lacks its scaler: give --scaler the urbansed.json that its training "
            "wrote, or the folder of its training audio, such as URBAN-SED_v2.0.0/audio/train"
        )
    mean, square = _moments_of(path, system) if path.is_dir() else _moments_in(path)
    if not (square > mean**2).all():
        raise UserError(f"{path} gives a band no variance, so it cannot be SEDT's scaler")
    found = {"mean": mean, "deviation": np.sqrt(square - mean**2)}
    return {SCALER + name: torch.tensor(value).float()[:, None] for name, value in found.items()}


def _moments_in(path: Path) -> np.ndarray:
    content = read_json(path)
    try:
        lists = content["mean_"], content["mean_of_square_"]
        return np.array(lists, float).reshape(2, SedtFrontEnd.bands)
    except (KeyError, TypeError, ValueError):
        raise UserError(f"{path} lacks the lists mean_ and mean_of_square_ of 64 numbers") from None


def _moments_of(folder: Path, system: System) -> np.ndarray:
    if not (files := find_audio(folder)):
        raise UserError(f"{folder} holds no audio to compute the scaler from")
    front_end, moments = SedtFrontEnd(system), []
    for file in progress(files, "The scaler"):
        samples = read_audio(file, system.sample_rate)[: system.window_samples]
        window = torch.from_numpy(np.pad(samples, (0, system.window_samples - len(samples))))
        decibels = front_end(window[None])[0, :, : system.hops].double().numpy()
        moments.append([decibels.mean(1), (decibels**2).mean(1)])
    return np.mean(moments, 0)
