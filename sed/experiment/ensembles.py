"""Stage 5 for an ensemble: a model folder that holds a copy of each member."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import sed
from sed.cache import digest
from sed.config import Decoding
from sed.config.decoding import AFTER_THE_NETWORK
from sed.errors import UserError
from sed.experiment.export import Export, copy_model
from sed.experiment.leakage import DataHistory
from sed.experiment.phase import RECORD
from sed.experiment.sets import for_sets
from sed.files import lock_for
from sed.loading import ensemble_of
from sed.runtime.ensemble import joint_card
from sed.runtime.model_card import (
    MODEL_CARD,
    ModelCard,
    allow_code,
    allow_parts,
    member_folders,
    model_fingerprint,
    networks_in,
)
from sed.runtime.postprocessing import PostProcessing

# The keys that act on an ensemble. Each member keeps its own for the others.
JOINT_KEYS = ("average_views", "decode_precision", "options", *AFTER_THE_NETWORK)


def export_ensemble(
    models: Sequence[Path],
    exp: Path,
    decoding: Decoding | None,
    datadir: Path,
    dumpdir: Path,
    device: str | None,
    trust_code: bool,
) -> None:
    """Without `decoding`, it has the post-processing that `sed.load` gives those models."""
    if any(exp.glob(f"*/{RECORD}")) or any(
        m.resolve().is_relative_to(exp.resolve()) for m in models
    ):
        raise UserError(f"{exp} is another model's experiment: give the ensemble a new --tag")
    card = joint_card([(model, ModelCard.read(model)) for model in models])
    for folder in (folder for model in models for folder in networks_in(model)):
        allow_code(ModelCard.read(folder).system, folder, trust_code)
    for folder in {*models, *(folder for model in models for folder in networks_in(model))}:
        allow_parts(ModelCard.read(folder).postprocessing.user_parts, folder, trust_code)
    if decoding is not None:
        decoding = replace(card.decoding, **{key: getattr(decoding, key) for key in JOINT_KEYS})
        rules = PostProcessing.fixed(decoding, card.classes)
        provenance = card.provenance | {"tuned_on": None}
        card = replace(card, decoding=decoding, postprocessing=rules, provenance=provenance)

    def copy(target: Path) -> None:
        for model, home in zip(models, member_folders(target, len(models)), strict=True):
            copy_model(model, home)

    identity = digest([model_fingerprint(model, with_graph=True) for model in models])
    if not (export := Export(exp, card, datadir, dumpdir, identity)).is_current():
        members = [sed.load(model, device, trust_code=True, backend="torch") for model in models]
        predictor = for_sets(ensemble_of(card, members).predictor)
        export.write(card, DataHistory.read(models), predictor, copy)


def ensure_ensemble(models: Sequence[Path], exp: Path, trust_code: bool) -> None:
    """For stage 6 alone: unless stage 5 has exported these very models, do so without tuning."""
    home = exp / "model"
    with lock_for(exp / "ensemble"):  # Every job of the stage asks at once.
        stored = ModelCard.read(home).members if (home / MODEL_CARD).exists() else 0
        ours = list(map(model_fingerprint, member_folders(home, stored)))
        for model in models:
            ModelCard.read(model)
        if ours != list(map(model_fingerprint, models)):
            export_ensemble(models, exp, None, exp, exp, None, trust_code)
