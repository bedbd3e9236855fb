"""A copy of a model with a new graph, for running without torch."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path

from sed.cache import file_identity
from sed.config import Decoding
from sed.errors import UserError
from sed.experiment.export import STAMP
from sed.files import atomic_path, exclusive, move_aside
from sed.models.onnx_export import checked_graph, write_graph
from sed.runtime.model_card import (
    MEMBERS,
    MODEL_CARD,
    MODEL_GRAPH,
    ModelCard,
    allow_code,
    member_folders,
)

log = logging.getLogger(__name__)


def deploy(
    model: Path,
    out: Path,
    sampling: dict[str, int],
    dev: Path | None,
    trust_code: bool,
    force: bool,
) -> str:
    """With `dev` the graph is of 8-bit integers, and what that costs is returned as a table."""
    stored = ModelCard.read(model)
    decoding = Decoding.of(stored.decoding.as_json() | sampling)
    card = stored if stored.members else replace(stored, decoding=decoding)
    model, out = model.resolve(), out.resolve()
    if out == model and (dev or card != stored):
        raise UserError(f"that would change what {model} detects: give --out another folder")
    if out.is_file() or (out != model and (out in model.parents or model in out.parents)):
        raise UserError(f"--out {out}: name a folder that neither holds the model nor lies in it")
    files = [] if out == model else _files_of(model)
    with exclusive(out):
        clash = next((name for name in files if _differs(out / name, model / name, card)), None)
        if clash and not force:
            raise UserError(f"{out} has another {clash}: name a new folder, or add --force true")
        graph, costs = (b"", "") if card.members else _new_graph(model, card, dev, trust_code)
        if clash:
            log.info("Moved the other model aside, to %s", move_aside(out))
        for member in member_folders(Path(), card.members):
            own = deploy(model / member, out / member, sampling, dev, trust_code, force)
            costs += own and f"{member}\n{own}\n"
        for name in files:
            if name == Path(MODEL_CARD) and card != stored:
                card.write(out)
                continue
            with atomic_path(out / name) as partial:
                shutil.copyfile(model / name, partial)
        if graph:
            write_graph(out, card, graph)
    log.info("Exported %s", out)
    return costs.rstrip()


def _new_graph(
    model: Path, card: ModelCard, dev: Path | None, trust_code: bool
) -> tuple[bytes, str]:
    allow_code(card.system, model, trust_code)
    if not dev:
        return checked_graph(model, card), ""
    from sed.experiment.calibration import Calibration

    calibration = Calibration(dev, card)
    return checked_graph(model, card, calibration.quantise), calibration.costs


def _files_of(model: Path) -> list[Path]:
    names = (path.relative_to(model) for path in model.rglob("*") if path.is_file())
    return sorted(
        n for n in names if not {MODEL_GRAPH, MEMBERS, STAMP, "__pycache__"} & set(n.parts)
    )


def _differs(target: Path, source: Path, card: ModelCard) -> bool:
    if not target.exists() or file_identity(target) == file_identity(source):
        return False
    try:  # An earlier run of the same command may have changed the sampler's settings.
        return target.name != MODEL_CARD or ModelCard.read(target.parent) != card
    except UserError:
        return True
