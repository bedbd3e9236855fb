"""One phase from start to finish: its data, its initial weights, its method and its result."""

import logging
import math
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

from sed.config import Augmentation, Decoding, Phase, Run
from sed.data.batches import Batches
from sed.data.feature_cache import FeatureCache
from sed.data.sources import Source, SourceSpec, parse_batch
from sed.data.store import AudioStore
from sed.errors import UserError
from sed.experiment.leakage import marks_of, write_heard
from sed.experiment.record import WEIGHTS, PhaseRecord, open_phase
from sed.experiment.validation import DetectorValidator, PretextValidator, selected
from sed.formats.datadir import read_data_folder
from sed.formats.files import (
    atomic_path,
    digest,
    exclusive,
    file_digest,
    lock_for,
    move_aside,
    remove_partials,
)
from sed.methods.base import NetworkMethod
from sed.methods.detection import Detection
from sed.methods.reconstruction import Reconstruction
from sed.models.network import Network
from sed.models.pretrained import load_pretrained
from sed.models.weights import ENCODER_PARTS, load_weights, onto_new_classes
from sed.runtime.card import MODEL_WEIGHTS, ModelCard
from sed.training.distributed import DistributedContext
from sed.training.loop import Loop
from sed.training.method import Validator

log = logging.getLogger(__name__)

STATISTICS_CLIPS = 512


@dataclass(frozen=True)
class Job:
    phase: Phase
    decoding: Decoding
    run: Run
    folder: Path
    datadir: Path
    dumpdir: Path
    init_model: Path | None = None
    share: Path | None = None
    """Where experiments keep the phases that they have in common."""
    force: bool = False

    @property
    def initial_weights(self) -> Path | None:
        if self.init_model:
            return self.init_model / MODEL_WEIGHTS
        earlier = self.phase.optimisation.init
        return self.folder.parent / earlier / WEIGHTS if earlier else None


def run_phase(job: Job, world: DistributedContext) -> None:
    stores = open_stores(job)
    with ExitStack() as locks:
        record = world.on_main(lambda: _claim(job, stores, locks))
        if record.result is not None:
            log.info("%s is trained and its inputs are unchanged: skipped", job.folder)
            return
        method, batches = build(job, stores, world)
        validator = build_validator(job, stores, method)
        world.on_main(lambda: record.write(job.folder))
        if world.is_main:
            write_heard(job.folder, {name: marks_of(one) for name, one in stores.items()})
            locks.enter_context(_logging_to(job.folder / "train.log"))
        settings = job.phase.optimisation
        loop = Loop(method, validator, job.folder, settings, job.run, record.planned_steps, world)
        loop.train(batches)
        world.on_main(lambda: _finish(loop, record))


def open_stores(job: Job) -> dict[str, AudioStore]:
    settings = job.phase.optimisation
    names = [spec.set_name for spec in parse_batch(settings.batch)]
    if settings.valid_set in names:
        raise UserError(
            f"{settings.valid_set} selects the checkpoint, so batch must not train on it"
        )
    folders = {name: read_data_folder(job.datadir / name) for name in [*names, settings.valid_set]}
    if len({folder.classes for folder in folders.values()}) > 1:
        raise UserError(
            f"classes.txt differs among {', '.join(folders)} in {job.datadir}: make it one list"
        )
    rate = job.phase.system.sample_rate
    return {name: AudioStore(folder, job.dumpdir, rate) for name, folder in folders.items()}


def build(
    job: Job, stores: dict[str, AudioStore], world: DistributedContext
) -> tuple[NetworkMethod, Batches]:
    phase, settings = job.phase, job.phase.optimisation
    valid = stores[settings.valid_set]
    torch.manual_seed(settings.seed)
    network = Network(phase.system, valid.folder.classes)
    _initialise(network, job)
    network.to(world.device)
    sources = [
        Source(spec, store, FeatureCache(store, network.front_end), phase.system)
        for spec in parse_batch(settings.batch)
        for store in [stores[spec.set_name]]
    ]
    bands = network.front_end.bands
    batches = Batches(sources, phase.system, phase.augmentation, bands, settings.seed)
    if job.initial_weights is None:
        steps = range(math.ceil(STATISTICS_CLIPS / batches.size))
        network.front_end.fit(batches[step, 0, 1].waveforms.to(world.device) for step in steps)
    if phase.pretext.pretext != "none":
        return Reconstruction(network, phase), batches
    kinds = {source.kind for source in sources}
    if "strong" not in kinds and ("weak" not in kinds or phase.system.decoder != "none"):
        raise UserError("batch lacks labels: a decoder needs strong ones, a frame head any")
    return Detection(network, phase), batches


def build_validator(job: Job, stores: dict[str, AudioStore], method: NetworkMethod) -> Validator:
    system, settings, network = job.phase.system, job.phase.optimisation, method.network
    cache = FeatureCache(stores[settings.valid_set], network.front_end)
    store = selected(stores[settings.valid_set], job.run.valid_pattern)
    if job.phase.pretext.pretext == "none":
        return DetectorValidator(network, store, cache, job.decoding, settings.select_by)
    spec = SourceSpec(settings.valid_set, trimmed=False, clips=min(8, len(store.folder.audio)))
    source, bands = Source(spec, store, cache, system), network.front_end.bands
    return PretextValidator(method, Batches([source], system, Augmentation(), bands, settings.seed))


def _initialise(network: Network, job: Job) -> None:
    if job.initial_weights is None:
        load_pretrained(network, job.phase.optimisation.pretrained)
        return
    weights = load_file(job.initial_weights)
    parts = ENCODER_PARTS if job.phase.optimisation.init_parts == "encoder" else ("",)
    if job.init_model:
        weights, parts = (
            onto_new_classes(weights, ModelCard.read(job.init_model).classes, network),
            ("",),
        )
    load_weights(network, weights, job.initial_weights, parts)


def _claim(job: Job, stores: dict[str, AudioStore], locks: ExitStack) -> PhaseRecord:
    locks.enter_context(exclusive(job.folder.parent))
    start, settings = job.initial_weights, job.phase.optimisation
    classes = list(stores[settings.valid_set].folder.classes)
    if start and not job.init_model:
        made_by = (
            f"run its stage first (`./run.sh --stage 2` runs all that {job.folder.name} needs)"
        )
        if PhaseRecord.finished(start.parent, made_by).classes != classes:
            raise UserError(f"the classes changed since {start.parent}: `./run.sh --stage 2`")
    wanted = PhaseRecord(
        settings=job.phase.as_json(),
        classes=classes,
        data={name: store.fingerprint() for name, store in stores.items()},
        initial_weights=file_digest(start) if start else None,
        planned_steps=settings.max_steps,
        commit=_commit(),
    )
    record = open_phase(job.folder, wanted, job.force)
    if job.share and not job.folder.exists():
        # Decoding and valid_pattern count, since they decide which checkpoint wins.
        same = [wanted.settings, wanted.data, wanted.initial_weights, job.decoding.as_json()]
        same += filter(None, [job.run.valid_pattern])
        home = job.share.resolve() / f"{job.folder.name}-{digest(same)}"
        home.mkdir(parents=True, exist_ok=True)
        job.folder.parent.mkdir(parents=True, exist_ok=True)
        job.folder.symlink_to(home)
    if job.folder.is_symlink():
        locks.enter_context(lock_for(job.folder.resolve()))
        record = open_phase(job.folder, wanted, force=False)
    job.folder.mkdir(parents=True, exist_ok=True)
    remove_partials(job.folder)
    return record


def _finish(loop: Loop, record: PhaseRecord) -> None:
    winner = max(loop.best, key=lambda name: loop.best[name]["score"])
    for name, best in loop.best.items():
        path = loop.folder / (WEIGHTS if name == winner else f"best_{name}.safetensors")
        with atomic_path(path) as partial:
            save_file(best["weights"], partial)
            if path.exists() and file_digest(path) != file_digest(partial):
                move_aside(path)
    best = loop.best[winner]
    result = {
        "steps": loop.step,
        "best_step": best["step"],
        "weights": winner,
        "score": best["score"],
        "seconds": round(loop.seconds, 1),
    }
    replace(record, result=result).write(loop.folder)
    log.info("Kept the %s of step %d in %s", winner, best["step"], loop.folder / WEIGHTS)


@contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    handler = logging.FileHandler(path, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    logging.getLogger("sed").addHandler(handler)
    try:
        yield
    finally:
        logging.getLogger("sed").removeHandler(handler)
        handler.close()


def _commit() -> str | None:
    """The checkout that this code runs from, if it is one."""
    root = Path(__file__).parents[2]
    if not ((root / ".git").exists() and shutil.which("git")):
        return None
    command = ["git", "-C", str(root), "describe", "--always", "--dirty"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip() or None
