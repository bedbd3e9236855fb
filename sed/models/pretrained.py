"""Loading published weights, strictly. A failure never leaves random ones."""

import logging
from pathlib import Path

from torch import Tensor, nn

from sed.config import System
from sed.config.parts import chosen, part_class
from sed.download.weights import resolve
from sed.errors import UserError
from sed.models.encoders.base import Encoder, located
from sed.models.network import Network

log = logging.getLogger(__name__)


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
