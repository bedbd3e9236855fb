"""Reading and writing weights: ours, of any release, and the published ones. Loading is strict."""

import hashlib
import json
import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from sed.config import System
from sed.config.parts import chosen, part_class
from sed.download.weights import resolve
from sed.errors import UserError
from sed.files import check_version
from sed.labels.classes import find_class
from sed.models.encoders.base import Encoder, located
from sed.models.lora import merged
from sed.models.network import Network

log = logging.getLogger(__name__)
FORMAT_VERSION = 2
ENCODER_PARTS = ("encoder.", "band_pooling.", "projection.", "branch.")
# A tensor's name in version 1, of weights or of a checkpoint, and in version 2. The first wins.
RENAMED_IN_2 = {
    r"front_end\.(?=mean|deviation)": "encoder.front_ends.0.",
    r"front_end\.": "encoder.front_ends.0.encoder.",
    r"tap\.": "projection.",
    r"decoder\.": "decoder.transformer.",
    r"queries\.": "decoder.",
    r"(?=head\.|mask_token)": "objectives.0.",
}


def snapshot(module: nn.Module) -> dict[str, Tensor]:
    return {k: v.detach().to("cpu", copy=True).contiguous() for k, v in module.state_dict().items()}


def write_weights(path: Path, weights: dict[str, Tensor]) -> None:
    weights = merged(weights)
    # One key, since safetensors writes several in no fixed order.
    about = json.dumps({"format_version": FORMAT_VERSION, "sha256": checksum(weights)})
    path.write_bytes(save(weights, {"sed": about}))  # `save_file` would hide it from other users.


def read_weights(path: Path) -> dict[str, Tensor]:
    try:
        with safe_open(path, "pt") as file:
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            about = json.loads((file.metadata() or {}).get("sed", '{"format_version": 1}'))
        check_version(path, about.get("format_version"), FORMAT_VERSION)
        if about["format_version"] > 1 and about.get("sha256") != checksum(weights):
            raise ValueError("its checksum differs")
    except (SafetensorError, ValueError) as error:
        raise UserError(f"{path} is damaged ({error}): restore it from a copy") from error
    return migrated(weights, about["format_version"])


def migrated(weights: Mapping[str, Tensor], version: int) -> dict[str, Tensor]:
    def renamed(name: str) -> str:
        for old, new in RENAMED_IN_2.items():
            name, found = re.subn(rf"^((?:network|teacher)\.)?{old}", rf"\g<1>{new}", name)
            if found:
                break
        return name

    return {renamed(name) if version == 1 else name: value for name, value in weights.items()}


def checksum(weights: Mapping[str, Tensor]) -> str:
    total = hashlib.sha256()
    for name in sorted(weights):
        total.update(name.encode())
        total.update(weights[name].cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return total.hexdigest()


def load_weights(
    network: Network, weights: dict[str, Tensor], origin: object, parts: tuple[str, ...] = ("",)
) -> None:
    """Load the tensors whose names start with one of `parts`. Every one of them must fit."""
    state = network.state_dict()
    wanted = {name: value.shape for name, value in state.items() if name.startswith(parts)}
    given = {name: value.shape for name, value in weights.items() if name.startswith(parts)}
    if misfits := sorted({name for name, _ in wanted.items() ^ given.items()}):
        raise UserError(
            f"the weights in {origin} are another network's ({len(misfits)} tensors differ, such "
            f"as {misfits[0]}): give every phase the same network settings"
        )
    network.load_state_dict(state | {name: weights[name] for name in wanted})


def onto_new_classes(
    weights: dict[str, Tensor], old_classes: Sequence[str], network: Network
) -> dict[str, Tensor]:
    """A class that keeps its name keeps its row. The others get `network`'s fresh ones."""
    result = dict(weights)
    known = {new: old for new in network.classes if (old := find_class(new, old_classes))}
    log.info("Classes that keep their weights: %s", ", ".join(known) or "none")
    layers = ["tagger."] + [
        f"{place}.{layer}."
        for place, part in network.named_modules()
        for layer in getattr(part, "class_layers", ())
    ]
    for name, fresh in snapshot(network).items():
        if name in weights and name.startswith(tuple(layers)):
            for row, label in enumerate(network.classes):
                if label in known:
                    fresh[row] = weights[name][old_classes.index(known[label])]
            if len(fresh) > len(network.classes):  # The decoder's "no event".
                fresh[-1] = weights[name][-1]
            result[name] = fresh
    return result


def encoders_in(system: System) -> list[type[Encoder]]:
    """The system's encoder, and any that are its front ends."""
    names = [name for name, part in chosen(system, system.options) if part.kind == "encoder"]
    return [part_class(name, "encoder") for name in names]


def find_pretrained(system: System, source: str) -> dict[type[Encoder], Path]:
    """The files that `source` stands for: `public`, `random`, a file or an address."""
    files = {one: file for one in encoders_in(system) if (file := one.published_for(system))}
    if source in ("public", "random"):
        return {encoder: located(file) for encoder, file in files.items() if source == "public"}
    if not files:
        raise UserError(
            f"pretrained is {source}, and encoder {system.encoder} takes no such weights"
        )
    if len(files) > 1:
        raise UserError(
            "pretrained names one file, and there are several encoders: use SED_WEIGHTS"
        )
    return dict.fromkeys(files, resolve(source))


def load_pretrained(network: nn.Module, paths: dict[type[Encoder], Path]) -> None:
    """A failure never leaves random weights."""
    for part in network.modules():
        if isinstance(part, Encoder) and (path := paths.get(type(part))):
            name = type(part).__name__
            try:
                part.load_published(path)
                if isinstance(network, Network) and network.tagger and part is network.encoder:
                    _load_tagger(network.tagger, part.read_tagger(path))
            except Exception as error:
                cause = " ".join(str(error).split())[:300]
                raise UserError(f"{path} does not hold {name}'s weights: {cause}") from error
            log.info("Loaded %s from %s", name, path)


def _load_tagger(tagger: nn.Linear, published: dict[str, Tensor]) -> None:
    """The files name no classes, so a layer with a row for each of ours is taken to be for them."""
    if published and published["weight"].shape == tagger.weight.shape:
        tagger.load_state_dict(published)
        log.info("The classifier starts from the published one, which has as many classes")
