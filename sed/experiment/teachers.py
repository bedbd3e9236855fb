"""The frame scores of a phase's teachers: exported models, or earlier phases of its own."""

import logging
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

import sed
from sed.cache import digest
from sed.data.feature_cache import FeatureCache
from sed.data.store import AudioStore, dumped
from sed.data.stored_frames import FrameLabeller
from sed.errors import UserError
from sed.experiment.phase import RECORD, WEIGHTS, Teacher
from sed.experiment.sets import cache_for, for_sets, load_predictor, predict_set
from sed.formats.text import a_few
from sed.labels.classes import find_class
from sed.loading import ensemble_of
from sed.runtime.detector import Detector
from sed.runtime.ensemble import joint_card
from sed.runtime.predictor import Predictor

log = logging.getLogger(__name__)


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
