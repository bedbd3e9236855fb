"""From a phase's settings to what the loop needs: the task, its batches and its validator."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import torch

from sed.config import Decoding, Phase, Run
from sed.data.augment import augmentations_of, changes_audio
from sed.data.batches import Batches
from sed.data.feature_cache import Extractor, FeatureCache
from sed.data.generated import NoiseSource
from sed.data.sources import Source, SourceSpec, parse_batch
from sed.data.store import AudioStore
from sed.data.stored_frames import FrameLabeller, StoredFrames
from sed.errors import UserError
from sed.experiment.leakage import refuse_training_on
from sed.experiment.record import WEIGHTS
from sed.experiment.sets import extractor_of
from sed.experiment.task import Task
from sed.experiment.teachers import Teacher, Teaching, teachers_of
from sed.experiment.validation import DetectorValidator, PretextValidator, selected
from sed.formats.datadir import read_data_folder
from sed.models.encoders.base import Encoder
from sed.models.front_ends.base import levelled
from sed.models.network import Network
from sed.models.pretrained import encoders_in, find_pretrained, load_pretrained
from sed.models.ready_made import is_ready_made
from sed.models.weights import ENCODER_PARTS, load_weights, onto_new_classes, read_weights
from sed.objectives.distillation import TEACHERS
from sed.runtime.model_card import MODEL_WEIGHTS, ModelCard
from sed.training.distributed import DistributedContext
from sed.training.method import Validator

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
    trust_code: bool = False

    def teachers(self) -> list[Teacher]:
        return teachers_of(self.phase, self.folder.parent, self.decoding)

    @property
    def initial_weights(self) -> Path | None:
        if self.init_model:
            return self.init_model / MODEL_WEIGHTS
        earlier = self.phase.optimisation.init
        return self.folder.parent / earlier / WEIGHTS if earlier else None


def open_stores(job: Job) -> dict[str, AudioStore]:
    settings = job.phase.optimisation
    names = [spec.set_name for spec in parse_batch(settings.batch)]
    if settings.valid_set in names:
        raise UserError(
            f"{settings.valid_set} selects the checkpoint, so batch must not train on it"
        )
    refuse_training_on(names)
    folders = {name: read_data_folder(job.datadir / name) for name in [*names, settings.valid_set]}
    if len({folder.classes for folder in folders.values()}) > 1:
        raise UserError(
            f"classes.txt differs among {', '.join(folders)} in {job.datadir}: make it one list"
        )
    rate = job.phase.system.sample_rate
    return {name: AudioStore(folder, job.dumpdir, rate) for name, folder in folders.items()}


def with_lookups(phase: Phase) -> Phase:
    """With the options that its encoders learn from outside, so that the model stores them."""
    values = phase.as_json()
    for encoder in encoders_in(phase.system):
        values |= encoder.looked_up(phase.system)
    return Phase.of(values)


def fetch_weights(job: Job) -> dict[type[Encoder], Path]:
    """The pretrained files that the job loads; none if it starts from earlier weights."""
    source = "random" if job.initial_weights else job.phase.optimisation.pretrained
    return find_pretrained(job.phase.system, source)


def build(
    job: Job, stores: dict[str, AudioStore], world: DistributedContext
) -> tuple[Task, Batches]:
    phase, settings = job.phase, job.phase.optimisation
    torch.manual_seed(settings.seed)
    network = Network(phase.system, stores[settings.valid_set].folder.classes)
    _initialise(network, job)
    task = Task(network, phase).to(world.device)
    augmentations = augmentations_of(phase, network.mel_bands)

    def batches_from(extractor: Extractor | None) -> Batches:
        sources = [
            Source(spec, store, FeatureCache(store, extractor), phase.system, not task.supervised)
            for spec in parse_batch(settings.batch)
            for store in [stores[spec.set_name]]
        ]
        sources += [NoiseSource(settings.noise_clips, phase.system)] * bool(settings.noise_clips)
        return Batches(sources, phase.system, augmentations, settings.seed)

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
    training = {name: store for name, store in stores.items() if name != settings.valid_set}
    task.find_labellers(training)
    labellers = dict(task.labellers)
    if teachers := job.teachers():  # Not kept in the task, so that their memory is freed.
        teaching = Teaching(teachers, network.classes, str(world.device), job.trust_code)
        labellers[TEACHERS] = teaching.labeller
    _add_stored_frames(batches.sources, labellers)
    return task, batches


def build_validator(job: Job, stores: dict[str, AudioStore], task: Task) -> Validator:
    system, settings, network = job.phase.system, job.phase.optimisation, task.network
    cache = FeatureCache(
        stores[settings.valid_set], extractor_of(network) if job.run.fast else None
    )
    store = selected(stores[settings.valid_set], job.run.valid_pattern)
    if task.supervised:
        return DetectorValidator(network, store, cache, job.decoding, settings.select_by)
    spec = SourceSpec(settings.valid_set, trimmed=False, clips=min(8, len(store.folder.audio)))
    source = Source(spec, store, cache, system, anywhere=True)
    _add_stored_frames([source], task.labellers)
    return PretextValidator(task, Batches([source], system, [], settings.seed))


def _add_stored_frames(sources: Iterable[Source], labellers: dict[str, FrameLabeller]) -> None:
    for source in sources:
        if not isinstance(source, NoiseSource):
            source.stored = {
                name: StoredFrames(source.store, one) for name, one in labellers.items()
            }


def _initialise(network: Network, job: Job) -> None:
    if job.initial_weights is None:
        load_pretrained(network, fetch_weights(job))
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
