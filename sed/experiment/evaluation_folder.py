"""What `evaluate --out` writes: stage 7's reports, the events, and a model with new thresholds."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from sed.cache import Artifact
from sed.errors import UserError
from sed.experiment.export import copy_model
from sed.experiment.leakage import DataHistory
from sed.files import atomic_folder, exclusive, move_aside, write_text
from sed.formats.tables import guarded_text
from sed.reporting.experiment import REPORTS, read_histories
from sed.reporting.scored_set import ScoredSet
from sed.reporting.stage import write_reports
from sed.runtime.model_card import ModelCard, member_folders
from sed.runtime.postprocessing import PostProcessing

log = logging.getLogger(__name__)
EVENTS = "detections.tsv"
STAMP = ".evaluated.json"


def check_folder(out: Path, models: Sequence[Path], audio: Path) -> None:
    home = out.resolve()
    if out.is_file():
        raise UserError(f"--out {out} is a file: name a folder")
    if home.is_relative_to(audio):
        raise UserError(f"--out {out} lies among the audio, where its tables could pass for labels")
    if any(home.is_relative_to(one.resolve()) or home == one.resolve().parent for one in models):
        raise UserError(f"--out {out} is the model's own folder, or holds it: name another")


def write_evaluation(
    out: Path, title: str, models: Sequence[Path], model: dict[str, Any], scored: ScoredSet
) -> None:
    stamp, outputs = Artifact(out, STAMP), [out / name for name in (*REPORTS, EVENTS)]
    # A model that still lies in its experiment has its training curves beside it.
    histories = read_histories(models[0].parent, model["provenance"].get("phases", {}))
    assert scored.events is not None
    with exclusive(out / "results.json"), stamp.rewriting(outputs):
        write_reports(out, title, model, histories, [scored], ())
        write_text(out / EVENTS, guarded_text(scored.events))


def write_tuned_model(
    target: Path, models: Sequence[Path], card: ModelCard, used: PostProcessing, scored: ScoredSet
) -> None:
    """A copy with the thresholds that were set on `scored`. Several models become one folder."""
    expected = scored.results["thresholds"]
    chosen = used.with_thresholds({label: own["threshold"] for label, own in expected.items()})
    rules = PostProcessing(card.postprocessing.by_class | chosen.by_class)
    provenance = card.provenance | {"thresholds": expected, "tuned_on": scored.data.path.name}
    history = DataHistory.read(models)
    history.add_audio("dev", scored.data.audio)
    stamp = Artifact(target, STAMP)
    with exclusive(target), atomic_folder(target) as partial:
        homes = member_folders(partial, len(models)) if len(models) > 1 else [partial]
        for source, home in zip(models, homes, strict=True):
            copy_model(source, home)
        replace(card, postprocessing=rules, provenance=provenance).write(partial)
        history.write(partial)
        Artifact(partial, STAMP).save(_files_in(partial))
        untouched = stamp.is_current() and _files_in(target) == sorted(stamp.files())
        if target.exists() and not untouched:
            log.warning("%s may hold your changes: moved to %s", target, move_aside(target).name)
    log.info("With these thresholds: sed-recipes detect --model %s INPUT", target)


def _files_in(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if path.is_file() and path.name != STAMP)
