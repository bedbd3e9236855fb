"""A phase's folder: what it started with, what came of it, and whether a run may go on in it.

Nothing here imports torch, so that finding a phase done, or refusing it, is quick.
"""

import logging
import shutil
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from sed.cache import code_identity, digest, file_identity
from sed.config import Decoding, Phase, Run, System
from sed.config.parts import code_digest
from sed.config.resolution import REMOVED
from sed.config.training import parse_batch
from sed.data.manifest import DumpManifest
from sed.errors import UserError
from sed.files import (
    atomic_folder,
    check_version,
    exclusive,
    lock_for,
    move_aside,
    read_json,
    remove_partials,
    write_json,
)
from sed.models.ready_made import READY_MADE, model_folder
from sed.runtime.model_card import CODE, MODEL_WEIGHTS, ModelCard, networks_in
from sed.runtime.postprocessing import PostProcessing

log = logging.getLogger(__name__)

FORMAT_VERSION = 3  # Before it, the objective `frames` had the loss of `pooled` too.
RECORD = "phase.json"
WEIGHTS = "weights.safetensors"
TRAIN_IT = "`./run.sh --stage 2` trains it"
# What a record has a hash of, besides its sets.
INPUTS = {
    "teachers": "the teachers",
    "network code": "the code of the network's own parts",
    "training code": "the code of its own training parts",
}


@dataclass(frozen=True)
class PhaseRecord:
    settings: dict[str, Any]
    """Version 1 has every key of its release, whether the phase's parts read it or not."""
    classes: list[str]
    data: dict[str, str]
    """A hash of each set, and of any of the `INPUTS`."""
    initial_weights: str | None
    """A hash of the weights that it started from."""
    planned_steps: int
    commit: str | None = None
    result: dict[str, Any] | None = None
    """Written last. It has at least `steps`, `best_step`, `weights`, `score` and `seconds`."""

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        if not (folder / RECORD).exists():
            return None
        content = read_json(folder / RECORD)
        check_version(
            folder / RECORD, version := content.pop("format_version", None), FORMAT_VERSION
        )
        stored = content["settings"]
        for place, entry in enumerate(list(stored.get("objectives", ())) if version < 3 else ()):
            if entry.partition("=")[0] == "frames":
                stored["objectives"].insert(place + 1, entry.replace("frames", "pooled"))
        return cls(**content | {"settings": stored | Phase.of(stored).as_json()})

    @classmethod
    def finished(cls, folder: Path, made_by: str = TRAIN_IT) -> Self:
        record = cls.read(folder)
        if record is None or not record.is_finished(folder):
            raise UserError(f"{folder} has not finished training: {made_by}")
        return record

    @classmethod
    def trained(cls, folder: Path, made_by: str = TRAIN_IT) -> Self:
        """Of a phase whose weights are to be run, by the code that they were trained with."""
        record = cls.finished(folder, made_by)
        if record.is_skipped:
            raise UserError(f"{folder} has no weights, since its max_steps is 0: give it steps")
        parts, before = System.among(record.settings).user_parts, record.data.get("network code")
        if before and before != code_digest(parts):
            raise UserError(
                f"the code of {', '.join(parts)} changed since {folder} was trained: undo that, "
                "or train again with `./run.sh --stage 2 --force true`"
            )
        return record

    @property
    def is_skipped(self) -> bool:
        """Whether it had no steps, and so hands on what it was to start from."""
        return self.result is not None and self.result["weights"] is None

    def is_finished(self, folder: Path) -> bool:
        return self.is_skipped or (self.result is not None and (folder / WEIGHTS).exists())

    def write(self, folder: Path) -> None:
        write_json(folder / RECORD, {"format_version": FORMAT_VERSION, **asdict(self)})

    def differences(self, wanted: Self) -> dict[str, str]:
        found = {
            key: f"{key} was {self.settings[key]} and is now {new}"
            for key, new in wanted.settings.items()
            if self.settings.get(key, new) != new
        }
        if "teachers" in self.data.keys() & wanted.data.keys():  # They count wherever they lie.
            found.pop("teachers", None)
        for name in sorted(self.data.keys() & wanted.data.keys()):
            if self.data[name] != wanted.data[name]:
                what = INPUTS.get(name, f"the audio or labels of {name}")
                found[f"data {name}"] = f"{what} changed"
        if self.initial_weights != wanted.initial_weights:
            found["initial weights"] = "the weights that it starts from changed"
        return found


@dataclass(frozen=True)
class TrainingJob:
    phase: Phase
    decoding: Decoding
    run: Run
    folder: Path
    datadir: Path
    dumpdir: Path
    init_model: Path | None = None
    share: Path | None = None
    """Where experiments keep the phases that they have in common."""
    preset: str = ""
    """Its name, in a recipe."""
    force: bool = False
    trust_code: bool = False
    initial_weights: Path | None = None
    """Set by `with_start`."""

    @property
    def sets(self) -> list[str]:
        """Those that it trains on, and last the one that it validates on."""
        settings = self.phase.optimisation
        return [*(spec.set_name for spec in parse_batch(settings.batch)), settings.valid_set]

    @property
    def is_skipped(self) -> bool:
        """A last phase makes weights even without steps, since they are exported or teach."""
        is_last = self.init_model or self.folder.name.split("_")[-1] in ("finetune", "train")
        return not (self.phase.optimisation.max_steps or is_last)

    def teachers(self) -> list["Teacher"]:
        return teachers_of(self.phase, self.folder.parent, self.decoding)

    def with_start(self) -> Self:
        """With the weights that it starts from: those of the nearest earlier phase with any."""
        if self.init_model:
            return replace(self, initial_weights=self.init_model / MODEL_WEIGHTS)
        settings, weights = self.phase.optimisation, None
        made_by = (
            f"run its stage first (`./run.sh --stage 2` runs all that {self.folder.name} needs)"
        )
        for folder, record in ancestry(self.folder.parent, settings.init, made_by):
            if not record.is_skipped:
                weights = folder / WEIGHTS
                break
            if record.settings["init_parts"] == "encoder":
                settings = replace(settings, init_parts="encoder")
            if settings.pretrained == "public":
                settings = replace(settings, pretrained=record.settings["pretrained"])
        phase = replace(self.phase, optimisation=settings)
        return replace(self, phase=phase, initial_weights=weights)


def ancestry(exp: Path, name: str, made_by: str = TRAIN_IT) -> Iterator[tuple[Path, PhaseRecord]]:
    """The finished phase `name`, the one that it started from, and so on."""
    while name:
        yield exp / name, (record := PhaseRecord.finished(exp / name, made_by))
        name = record.settings["init"]


def claim(job: TrainingJob, locks: ExitStack) -> tuple[TrainingJob, PhaseRecord] | None:
    """Lock the phase's folder, and return what to train; None if there is nothing to do."""
    *training, validation = job.sets
    if validation in training:
        raise UserError(f"{validation} selects the checkpoint, so batch must not train on it")
    if held_out := [name for name in training if not name.startswith("train")]:
        raise UserError(
            f"batch names {held_out[0]}, which is kept for tuning or testing: "
            "train only on sets whose names begin with `train`"
        )
    locks.enter_context(exclusive(job.folder.parent))
    _copy_earlier_phases(job)
    wanted = _wanted(job := job.with_start())
    record = _record_for(job.folder, wanted, job.force)
    if job.share and not job.is_skipped and not job.folder.exists():
        # Decoding and valid_pattern count, since they decide which checkpoint wins.
        same = [wanted.settings, wanted.data, wanted.initial_weights, job.decoding.as_json()]
        same += filter(None, [job.run.valid_pattern])
        home = job.share.resolve() / f"{job.folder.name}-{digest(same)}"
        home.mkdir(parents=True, exist_ok=True)
        job.folder.parent.mkdir(parents=True, exist_ok=True)
        job.folder.symlink_to(home)
    if job.folder.is_symlink():
        locks.enter_context(lock_for(job.folder.resolve()))
        record = _record_for(job.folder, wanted, force=False)
    if record.result is None and job.is_skipped:
        result = {"steps": 0, "best_step": None, "weights": None, "score": None, "seconds": 0}
        (record := replace(record, result=result)).write(job.folder)
    if record.result is not None:
        why = "has no steps" if record.is_skipped else "is trained and its inputs are unchanged"
        log.info("%s %s: skipped", job.folder, why)
        return None
    job.folder.mkdir(parents=True, exist_ok=True)
    remove_partials(job.folder)
    return job, record


def _wanted(job: TrainingJob) -> PhaseRecord:
    phase, start = job.phase, job.initial_weights
    settings, steps = phase.as_json(), phase.optimisation.max_steps
    wanted = PhaseRecord(settings, [], {}, file_identity(start) if start else None, steps)
    if job.is_skipped:
        return wanted
    rate = phase.system.sample_rate
    sets = {name: DumpManifest.open(job.datadir / name, job.dumpdir, rate) for name in job.sets}
    classes = sets[job.sets[-1]].notes["classes"]
    if any(manifest.notes["classes"] != classes for manifest in sets.values()):
        raise UserError(
            f"classes.txt differs among {', '.join(sets)} in {job.datadir}: make it one list"
        )
    if start and not job.init_model and PhaseRecord.finished(start.parent).classes != classes:
        raise UserError(f"the classes changed since {start.parent}: `./run.sh --stage 2`")
    data = {name: manifest.fingerprint() for name, manifest in sets.items()}
    if teachers := job.teachers():
        data["teachers"] = digest([teacher.identity for teacher in teachers])
    own = {"network code": phase.system.user_parts, "training code": phase.user_parts}
    data |= {name: code_digest(parts) for name, parts in own.items() if parts}
    return replace(wanted, classes=classes, data=data)


def _record_for(folder: Path, wanted: PhaseRecord, force: bool) -> PhaseRecord:
    """The record to train under. It has a `result` if there is nothing left to do."""
    old = PhaseRecord.read(folder)
    if old is None:
        return wanted
    for key, value in old.settings.items():
        if value and key in REMOVED:
            log.warning("%s began with %s %s; any further steps go without", folder, key, value)
    differences = old.differences(wanted)
    if not differences:
        return old if old.is_finished(folder) else replace(old, result=None)
    if not any(folder.glob("checkpoint-*")) and not (folder / WEIGHTS).exists():
        return wanted  # Nothing was learned under the old settings.
    longer = list(differences) == ["max_steps"] and wanted.planned_steps > old.settings["max_steps"]
    if longer and not folder.is_symlink() and not _has_successor(folder):
        log.info("Training %s further, to step %d", folder, wanted.planned_steps)
        planned = old.planned_steps or wanted.planned_steps
        return replace(wanted, settings=old.settings | wanted.settings, planned_steps=planned)
    if force:
        log.info("Moved %s aside, to %s", folder, move_aside(folder))
        return wanted
    further = "; to train further, start at the last training stage" if longer else ""
    raise UserError(
        f"{folder} was trained otherwise: {'; '.join(differences.values())}. Undo that to go on, "
        f"take a new --tag, or add --force true to move it aside and start again{further}"
    )


def _has_successor(folder: Path) -> bool:
    siblings = (PhaseRecord.read(path.parent) for path in folder.parent.glob(f"*/{RECORD}"))
    return any(other and other.settings["init"] == folder.name for other in siblings)


def _copy_earlier_phases(job: TrainingJob) -> None:
    """A new tag that begins at a later stage starts from the phases of the preset's experiment.

    Without that one, it takes those of the only experiment that has them, for the same network.
    """
    exp, name = job.folder.parent, job.phase.optimisation.init
    if not (name and job.preset) or (exp / name).exists():
        return
    sources = [
        folder.parent
        for folder in exp.parent.glob(f"*/{name}")
        if (record := PhaseRecord.read(folder)) and record.is_finished(folder)
        if System.among(record.settings) == job.phase.system
    ]
    if len(sources := [one for one in sources if one.name == job.preset] or sources) != 1:
        return
    log.info("%s has no %s of its own, and starts from that of %s", exp, name, sources[0])
    for folder, _ in reversed(list(ancestry(sources[0], name))):
        if not (exp / folder.name).exists():
            with atomic_folder(exp / folder.name) as partial:
                spared = shutil.ignore_patterns("checkpoint-*", "best_*", ".*")
                shutil.copytree(folder, partial, ignore=spared, dirs_exist_ok=True)


class Teacher(NamedTuple):
    home: Path
    card: ModelCard
    identity: str
    """Of all that decides its scores. Tuning its post-processing anew leaves it as it is."""


def teachers_of(phase: Phase, exp: Path, decoding: Decoding) -> list[Teacher]:
    """An earlier phase has no settings for decoding of its own, and takes `decoding`."""
    entries = phase.options["teachers"] if phase.options.get("distillation_weight") else ()
    found = [
        _of_phase(exp / entry, decoding) if _is_phase(entry, exp) else _of_model(entry)
        for entry in entries
    ]
    for home, card, _ in found:
        if "detection" not in card.system.tasks:
            raise UserError(f"{home} only names given segments: it has no frame scores to teach")
    return found


def _is_phase(entry: str, exp: Path) -> bool:
    if len(Path(entry).parts) > 1 or entry.lower() in READY_MADE:
        return False
    return (exp / entry / RECORD).exists() or not Path(entry).exists()


def _of_phase(home: Path, decoding: Decoding) -> Teacher:
    made_by = f"{TRAIN_IT}, unless {home.name} is a mistyped model's name"
    record = PhaseRecord.trained(home, made_by)
    system = System.among(record.settings)
    decoding = replace(decoding, output="events" if system.frame_head == "none" else "frames")
    rules = PostProcessing.fixed(decoding, record.classes)
    provenance = {"selected_on": record.settings["valid_set"]}
    card = ModelCard(tuple(record.classes), system, decoding, rules, provenance)
    return Teacher(home, card, _identity(card, home / WEIGHTS))


def _of_model(entry: str) -> Teacher:
    card = ModelCard.read(home := model_folder(entry))
    networks = [_identity(ModelCard.read(at), at / MODEL_WEIGHTS) for at in networks_in(home)]
    return Teacher(home, card, digest(networks))


def _identity(card: ModelCard, weights: Path) -> str:
    settings, defaults = card.decoding.before_postprocessing(), Decoding().as_json()
    # A key that a later release adds has its default here, and must not make another teacher.
    chosen = {key: value for key, value in settings.items() if defaults[key] != value}
    files = [file_identity(weights), *code_identity(weights.parent / CODE).values()]
    return digest([card.classes, chosen, files])
