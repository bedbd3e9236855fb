"""Training a phase: its task, batches and validator, the loop, and the weights that it keeps."""

import logging
import math
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

import torch

from sed.cache import file_identity
from sed.config import Phase
from sed.config.training import SourceSpec, parse_batch
from sed.data.augment import augmentations_of, changes_audio
from sed.data.batches import Batches
from sed.data.feature_cache import Extractor, FeatureCache
from sed.data.field import Field, NoiseSource
from sed.data.sources import Source
from sed.data.store import AudioStore
from sed.data.stored_frames import FrameLabeller, StoredFrames
from sed.errors import UserError
from sed.experiment.leakage import history_for_training
from sed.experiment.phase import WEIGHTS, PhaseRecord, TrainingJob
from sed.experiment.sets import extractor_of
from sed.experiment.teachers import Teaching
from sed.experiment.validation import DetectorValidator, PretextValidator, selected
from sed.files import atomic_path, move_aside
from sed.formats.datadir import read_data_folder
from sed.models.front_ends.base import levelled
from sed.models.network import Network
from sed.models.ready_made import is_ready_made
from sed.models.weights import (
    ENCODER_PARTS,
    encoders_in,
    find_pretrained,
    load_pretrained,
    load_weights,
    onto_new_classes,
    read_weights,
    write_weights,
)
from sed.objectives.distillation import TEACHERS
from sed.runtime.model_card import ModelCard
from sed.training.devices import peak_memory
from sed.training.distributed import DistributedContext
from sed.training.loop import Loop, Validator
from sed.training.task import Task

log = logging.getLogger(__name__)
STATISTICS_CLIPS = 512


def train_phase(job: TrainingJob, record: PhaseRecord, world: DistributedContext) -> None:
    """Train a phase that has been claimed, or go on with it, and keep its best weights."""
    stores, record = open_stores(job), replace(record, commit=record.commit or _commit())
    cards = {teacher.home: teacher.card for teacher in job.teachers()}
    world.on_main(lambda: history_for_training(stores, job.init_model, cards).write(job.folder))
    task, batches = build(job, stores, world)
    validator = build_validator(job, stores, task)
    world.on_main(lambda: record.write(job.folder))
    with _logging_to(job.folder / "train.log") if world.is_main else nullcontext():
        settings = job.phase.optimisation
        loop = Loop(task, validator, job.folder, settings, job.run, record.planned_steps, world)
        loop.train(batches)
        world.on_main(lambda: _finish(loop, record))


def open_stores(job: TrainingJob) -> dict[str, AudioStore]:
    folders = {name: read_data_folder(job.datadir / name) for name in dict.fromkeys(job.sets)}
    rate = job.phase.system.sample_rate
    return {name: AudioStore(folder, job.dumpdir, rate) for name, folder in folders.items()}


def with_lookups(phase: Phase) -> Phase:
    """With the options that its encoders learn from outside, so that the model stores them."""
    values = phase.as_json()
    for encoder in encoders_in(phase.system):
        values |= encoder.looked_up(phase.system)
    return Phase.of(values)


def build(
    job: TrainingJob, stores: dict[str, AudioStore], world: DistributedContext
) -> tuple[Task, Batches]:
    phase, settings = job.phase, job.phase.optimisation
    torch.manual_seed(settings.seed)
    network = Network(phase.system, stores[settings.valid_set].folder.classes)
    _initialise(network, job)
    task = Task(network, phase).to(world.device)
    augmentations = augmentations_of(phase, network.mel_bands)
    training = {name: store for name, store in stores.items() if name != settings.valid_set}
    field = None
    if settings.field_rate:
        field = Field(phase.system, training.values(), settings.field_rate)

    def batches_from(extractor: Extractor | None) -> Batches:
        sources = [
            Source(spec, store, FeatureCache(store, extractor), phase, not task.supervised)
            for spec in parse_batch(settings.batch)
            for store in [stores[spec.set_name]]
        ]
        if settings.noise_clips:
            sources.append(NoiseSource(settings.noise_clips, phase.system, field))
        return Batches(sources, phase.system, augmentations, settings.seed, field)

    batches = batches_from(None)
    kinds = {source.kind for source in batches.sources if not isinstance(source, NoiseSource)}
    labelled = "strong" in kinds or ("weak" in kinds and not network.decoder)
    if task.supervised and not (labelled or phase.options.get("teachers")):
        raise UserError("batch lacks labels: a decoder needs strong ones, a frame head any")
    if job.initial_weights is None:
        steps = range(math.ceil(STATISTICS_CLIPS / batches.size))
        audio = (batches[step, 0, 1].waveforms.to(world.device) for step in steps)
        network.fit(levelled(waveforms, phase.system) for waveforms in audio)
    if network.cached and job.run.fast and not changes_audio(augmentations):
        batches = batches_from(extractor_of(network))
    task.find_labellers(training)
    labellers = dict(task.labellers)
    if teachers := job.teachers():  # Not kept in the task, so that their memory is freed.
        teaching = Teaching(teachers, network.classes, str(world.device), job.trust_code)
        labellers[TEACHERS] = teaching.labeller
    _add_stored_frames(batches.sources, labellers)
    return task, batches


def build_validator(job: TrainingJob, stores: dict[str, AudioStore], task: Task) -> Validator:
    system, settings, network = job.phase.system, job.phase.optimisation, task.network
    cache = FeatureCache(
        stores[settings.valid_set], extractor_of(network) if job.run.fast else None
    )
    store = selected(stores[settings.valid_set], job.run.valid_pattern)
    if task.supervised:
        return DetectorValidator(network, store, cache, job.decoding, job.phase)
    spec = SourceSpec(settings.valid_set, trimmed=False, clips=min(8, len(store.folder.audio)))
    uniform = replace(job.phase, optimisation=replace(settings, sampler="uniform"))
    source = Source(spec, store, cache, uniform, anywhere=True)
    _add_stored_frames([source], task.labellers)
    return PretextValidator(task, Batches([source], system, [], settings.seed))


def _add_stored_frames(sources: Iterable[Source], labellers: dict[str, FrameLabeller]) -> None:
    for source in sources:
        if not isinstance(source, NoiseSource):
            source.stored = {
                name: StoredFrames(source.store, one) for name, one in labellers.items()
            }


def _initialise(network: Network, job: TrainingJob) -> None:
    if job.initial_weights is None:
        load_pretrained(network, find_pretrained(network.system, job.phase.optimisation.pretrained))
        return
    weights = read_weights(job.initial_weights)
    parts: tuple[str, ...] = ("",)
    if job.phase.optimisation.init_parts == "encoder":
        parts = ENCODER_PARTS
    if job.init_model:
        card = ModelCard.read(job.init_model)
        weights = onto_new_classes(weights, card.classes, network)
        parts = ("encoder.", "frame_head.") if is_ready_made(card) else ("",)
    load_weights(network, weights, job.initial_weights, parts)


def _finish(loop: Loop, record: PhaseRecord) -> None:
    winner = max(loop.best, key=lambda name: loop.best[name]["score"])
    for name, best in loop.best.items():
        path = loop.folder / (WEIGHTS if name == winner else f"best_{name}.safetensors")
        with atomic_path(path) as partial:
            write_weights(partial, best["weights"])
            if path.exists() and file_identity(path) != file_identity(partial):
                move_aside(path)
    best = loop.best[winner]
    result = {
        "steps": loop.step,
        "best_step": best["step"],
        "weights": winner,
        "score": best["score"],
        "seconds": round(loop.seconds, 1),
        "precision": loop.updater.precision,
        "peak_memory": peak_memory(loop.world.device),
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
