"""Scoring a detector on the validation set, through the path that decoding takes."""

import numpy as np

from sed.config import Decoding
from sed.data.feature_cache import FeatureCache
from sed.data.store import AudioStore
from sed.errors import UserError
from sed.experiment.sets import predict_set, predictor_of, recognise_segments, reference_of
from sed.models.network import Network
from sed.runtime.postprocessing import PostProcessing
from sed.runtime.predictor import Predictor
from sed.scoring import detection_map, evaluate, recognition_metrics
from sed.training.method import Validation

SHOWN = ("psds1", "event_f1", "segment_f1", "tagging_f1", "top1")


class Validator:
    def __init__(
        self, store: AudioStore, cache: FeatureCache, decoding: Decoding, select_by: tuple[str, ...]
    ) -> None:
        self.store, self.cache, self.decoding, self.select_by = store, cache, decoding, select_by

    def check(self, network: Network) -> None:
        """Fail now, not at the first validation, if the set or the settings will not do."""
        folder, tasks = self.store.folder, network.system.tasks
        predictor_of(network, self.decoding)
        PostProcessing.fixed(self.decoding, network.classes)
        if "recognition" in tasks and folder.segments is None:
            raise UserError(f"recognition needs segments, and {folder.path} has none")
        for metric in self.select_by:
            task = "recognition" if metric == "top1" else "detection"
            kinds = ("strong", "weak") if metric == "tagging_f1" else ("strong",)
            if task not in tasks or (task == "detection" and folder.kind not in kinds):
                raise UserError(
                    f"select_by {metric} needs the task {task} and its labels in {folder.path}; "
                    "with tags alone, select by tagging_f1"
                )

    def __call__(self, network: Network) -> Validation:
        predictor = predictor_of(network, self.decoding)
        found = self._detection(predictor) if "detection" in network.system.tasks else {}
        if "recognition" in network.system.tasks:
            segments = self.store.folder.segments
            assert segments is not None
            segments = segments[segments["event_label"] != ""]
            labels = np.array([network.classes.index(label) for label in segments["event_label"]])
            found |= recognition_metrics(
                labels, recognise_segments(predictor, self.store, segments)
            )
        metrics = {name: float(found[name]) for name in (*SHOWN, *self.select_by) if name in found}
        return Validation(sum(metrics[name] for name in self.select_by), metrics)

    def _detection(self, predictor: Predictor) -> dict[str, float]:
        folder = self.store.folder
        rules = PostProcessing.fixed(self.decoding, folder.classes)
        outputs = dict(predict_set(predictor, self.store, self.cache, together=True))
        detections = rules.apply(outputs, predictor.system.frame_seconds, folder.durations)
        reference = reference_of(folder)
        if folder.kind == "weak":
            return {"tagging_f1": evaluate(reference, events=detections.events)["tagging_f1"]}
        found = evaluate(reference, events=detections.events, scores=detections.scores)
        if "detection_map" in self.select_by:
            left_out = folder.unscored_classes
            found["detection_map"] = detection_map(reference, detections.candidates, left_out)
        return found
