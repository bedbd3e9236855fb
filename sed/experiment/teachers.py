"""The models that teach a phase: exported ones, or earlier phases of its own experiment."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

import sed
from sed.cache import digest, file_identity
from sed.config import Decoding, Phase, System
from sed.data.feature_cache import FeatureCache
from sed.data.store import AudioStore, dumped
from sed.data.stored_frames import FrameLabeller
from sed.errors import UserError
from sed.experiment.record import RECORD, WEIGHTS, PhaseRecord
from sed.experiment.sets import cache_for, for_sets, load_predictor, predict_set
from sed.formats.class_map import find_class
from sed.formats.text import a_few
from sed.loading import ensemble_of
from sed.models.ready_made import READY_MADE, model_folder
from sed.runtime.detector import Detector
from sed.runtime.ensemble import joint_card
from sed.runtime.model_card import CODE, MODEL_WEIGHTS, ModelCard, networks_in
from sed.runtime.postprocessing import PostProcessing
from sed.runtime.predictor import Predictor

log = logging.getLogger(__name__)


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
    made_by = f"`./run.sh --stage 2` trains it, unless {home.name} is a mistyped model's name"
    record = PhaseRecord.finished(home, made_by)
    system = System.of(record.settings)
    decoding = replace(decoding, output="events" if system.frame_head == "none" else "frames")
    rules = PostProcessing.fixed(decoding, record.classes)
    provenance = {"selected_on": record.settings["valid_set"]}
    card = ModelCard(tuple(record.classes), system, decoding, rules, provenance)
    return Teacher(home, card, _identity(card, [home / WEIGHTS]))


def _of_model(entry: str) -> Teacher:
    card = ModelCard.read(home := model_folder(entry))
    networks = [
        _identity(ModelCard.read(at), [at / MODEL_WEIGHTS, *sorted((at / CODE).rglob("*.py"))])
        for at in networks_in(home)
    ]
    return Teacher(home, card, digest(networks))


def _identity(card: ModelCard, files: list[Path]) -> str:
    settings, defaults = card.decoding.before_postprocessing(), Decoding().as_json()
    # A key that a later release adds has its default here, and must not make another teacher.
    chosen = {key: value for key, value in settings.items() if defaults[key] != value}
    return digest([card.classes, chosen, list(map(file_identity, files))])


class Teaching:
    """The teachers' frame scores of the student's `classes`; NaN for one that a teacher lacks."""

    def __init__(
        self, teachers: Sequence[Teacher], classes: Sequence[str], device: str, trust_code: bool
    ) -> None:
        self.teachers, self.classes = teachers, classes
        self.device, self.trust_code = device, trust_code
        taught = [c for c in classes if all(find_class(c, one.card.classes) for one in teachers)]
        if not taught:
            raise UserError(
                f"the teachers share none of the classes {a_few(classes)}: `detect --list_classes` "
                "shows a model's, and --init_model fine-tunes it on yours"
            )
        if lacking := [label for label in classes if label not in taught]:
            log.warning("warning: a teacher lacks %s, which only labels teach", a_few(lacking))
        self.columns = list(map(list(classes).index, taught))
        self.card = joint_card([(one.home, one.card) for one in teachers], taught)
        self._sets: dict[Path, tuple[AudioStore, FeatureCache]] = {}

    @property
    def labeller(self) -> FrameLabeller:
        fingerprint = digest([[one.identity for one in self.teachers], list(self.classes)])
        return FrameLabeller(fingerprint, self.card.system.frame_seconds, self._scores)

    @cached_property
    def predictor(self) -> Predictor:
        """Loaded only if some scores are not stored yet."""
        return for_sets(ensemble_of(self.card, list(map(self._load, self.teachers))).predictor)

    def _load(self, teacher: Teacher) -> Detector:
        home, card, _ = teacher
        if not (home / RECORD).exists():
            return sed.load(home, self.device, trust_code=self.trust_code, backend="torch")
        settings, weights = card.system.as_json(), home / WEIGHTS
        predictor = load_predictor(settings, card.classes, weights, card.decoding, self.device)
        return Detector(predictor, card.postprocessing)

    def _scores(self, store: AudioStore, names: list[str]) -> Iterator[np.ndarray]:
        if (path := store.folder.path) not in self._sets:
            theirs = dumped(store.folder, store.dumpdir, self.card.system.sample_rate)
            self._sets[path] = theirs, cache_for(self.predictor, theirs)
        for _, outputs in predict_set(self.predictor, *self._sets[path], names, together=True):
            assert outputs.frames is not None
            scores = np.full((len(outputs.frames), len(self.classes)), np.nan, np.float32)
            scores[:, self.columns] = outputs.frames
            yield scores
