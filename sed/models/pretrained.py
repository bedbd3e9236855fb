"""Loading published weights, strictly. A failure never leaves random ones."""

import logging
from pathlib import Path

from torch import nn

from sed.config import System
from sed.config.parts import chosen, part_class
from sed.errors import UserError
from sed.formats.weights import resolve
from sed.models.encoders.base import Encoder, located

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
            except Exception as error:
                cause = " ".join(str(error).split())[:300]
                raise UserError(f"{path} does not hold {name}'s weights: {cause}") from error
            log.info("Loaded %s from %s", name, path)
