"""Validation: a detector's, through the path that decoding takes, and a pretext's."""

import math
import re
from collections.abc import Iterator
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from sed.config import Decoding, Phase
from sed.config.parts import part_class
from sed.data.batches import Batches
from sed.data.feature_cache import FeatureCache
from sed.data.store import AudioStore
from sed.errors import UserError
from sed.experiment.sets import predict_set, predictor_of, recognise_segments
from sed.models.network import Network
from sed.runtime.outputs import Outputs
from sed.runtime.postprocessing import PostProcessing
from sed.scoring import Collar, Settings, detection_map, evaluate, recognition_metrics
from sed.scoring.inputs import reference_of
from sed.training.loop import Validation
from sed.training.task import Task

SHOWN = ("psds1", "event_f1", "segment_f1", "tagging_f1", "top1", "challenge_score")
# Processes take whole groups of about this many windows. The batches, and so the outputs' last
# bits, are then the same however many processes there are.
GROUP_WINDOWS = 32


def selected(store: AudioStore, pattern: str) -> AudioStore:
    """The store, its folder cut down to the recordings in whose ids `pattern` is found."""
    folder = store.folder
    try:
        kept = {name: n for name, n in folder.durations.items() if re.search(pattern, name)}
    except re.error as error:
        raise UserError(f"valid_pattern {pattern} is no regular expression: {error}") from error
    if not kept:
        raise UserError(
            f"valid_pattern {pattern} matches no recording of {folder.path}: "
            "add --train_args \"--valid_pattern ''\" to validate on all"
        )

    def rows(table: pd.DataFrame | None) -> pd.DataFrame | None:
        return None if table is None else table[table["filename"].isin(kept)]

    part = copy(store)
    part.folder = replace(
        folder,
        audio={name: folder.audio[name] for name in kept},
        durations=kept,
        events=rows(folder.events),
        tags=folder.tags and {name: folder.tags[name] for name in kept},
        segments=rows(folder.segments),
        annotated=rows(folder.annotated),
    )
    return part


class PretextValidator:
    """The task's own loss, on about one pass over the set."""

    def __init__(self, task: Task, batches: Batches) -> None:
        self.task, self.batches = task, batches
        self.steps = math.ceil(len(batches.sources[0].visits) / batches.size)

    def predict(self, network: Network, rank: int, size: int) -> dict[int, list[float]]:
        return {
            step: [
                float(term)
                for term in self.task(self.batches[step, 0, 1].to(network.device), 1).values()
            ]
            for step in range(rank, self.steps, size)
        }

    def score(self, shares: list[dict[int, list[float]]]) -> Validation:
        terms = (shares[step % len(shares)][step] for step in range(self.steps))
        loss = sum(term for found in terms for term in found) / self.steps
        return Validation(-loss, {"loss": loss})


class Share(NamedTuple):
    outputs: dict[str, Outputs]
    """By recording."""
    probs: dict[int, np.ndarray]
    """(classes,), by the number of a labelled segment."""


class DetectorValidator:
    def __init__(
        self,
        network: Network,
        store: AudioStore,
        cache: FeatureCache,
        decoding: Decoding,
        phase: Phase,
    ) -> None:
        self.store, self.cache, self.decoding = store, cache, decoding
        self.system, self.select_by = network.system, phase.optimisation.select_by
        self.own = {n: part_class(n, "metric")(phase.options) for n in self.select_by if ":" in n}
        self._check(network)

    def _check(self, network: Network) -> None:
        """Fail now, not at the first validation, if the set or the settings will not do."""
        folder, tasks = self.store.folder, network.system.tasks
        predictor_of(network, self.decoding)
        PostProcessing.fixed(self.decoding, network.classes)
        if "recognition" in tasks and folder.segments is None:
            raise UserError(f"recognition needs segments, and {folder.path} has none")
        if self.decoding.normal_in(folder.classes) is None and "challenge_score" in self.select_by:
            raise UserError("select_by challenge_score needs a normal_class")
        if folder.annotated is not None:
            reference_of(folder)
        for metric in self.select_by:
            task = "recognition" if metric in ("top1", "challenge_score") else "detection"
            kinds = ("strong", "weak") if metric in ("tagging_f1", *self.own) else ("strong",)
            if task not in tasks or (task == "detection" and folder.kind not in kinds):
                raise UserError(
                    f"select_by {metric} needs the task {task} and its labels in {folder.path}; "
                    "with tags alone, select by tagging_f1"
                )

    def _groups(self) -> Iterator[list[str]]:
        group: list[str] = []
        windows = 0
        for name, seconds in self.store.folder.durations.items():
            if windows >= GROUP_WINDOWS:
                yield group
                group, windows = [], 0
            group.append(name)
            windows += max(1, round(seconds / self.system.window_seconds))
        yield group

    def _segments(self) -> pd.DataFrame:
        segments = self.store.folder.segments
        assert segments is not None
        return segments[segments["event_label"] != ""]

    def predict(self, network: Network, rank: int, size: int) -> Share:
        predictor, share = predictor_of(network, self.decoding), Share({}, {})
        if "detection" in self.system.tasks:
            for group in list(self._groups())[rank::size]:
                found = predict_set(predictor, self.store, self.cache, group, together=True)
                share.outputs.update(found)
        if "recognition" in self.system.tasks:
            segments = self._segments()
            for first in range(0, len(segments), GROUP_WINDOWS)[rank::size]:
                ours = segments.iloc[first : first + GROUP_WINDOWS]
                share.probs.update(
                    enumerate(recognise_segments(predictor, self.store, ours, self.cache), first)
                )
        return share

    def score(self, shares: list[Share]) -> Validation:
        folder = self.store.folder
        found: dict[str, float] = {}
        if "detection" in self.system.tasks:
            outputs = {name: one for share in shares for name, one in share.outputs.items()}
            found |= self._detection({name: outputs[name] for name in folder.durations})
        if "recognition" in self.system.tasks:
            probs = {n: row for share in shares for n, row in share.probs.items()}
            labels = np.array(list(map(folder.classes.index, self._segments()["event_label"])))
            ordered = np.stack([probs[n] for n in range(len(labels))])
            found |= recognition_metrics(labels, ordered, self.decoding.normal_in(folder.classes))
        metrics = {name: float(found[name]) for name in (*SHOWN, *self.select_by) if name in found}
        signed = (metrics[name] * (1 if self._rises(name) else -1) for name in self.select_by)
        return Validation(sum(signed), metrics)

    def _rises(self, name: str) -> bool:
        return self.own[name].higher_is_better if name in self.own else "error_rate" not in name

    def _detection(self, outputs: dict[str, Outputs]) -> dict[str, float]:
        folder = self.store.folder
        rules = PostProcessing.fixed(self.decoding, folder.classes)
        detections = rules.apply(outputs, self.system.frame_seconds, folder.durations)
        reference = reference_of(folder)
        found = {
            name: float(
                np.nanmean(metric.by_class(reference, detections.events, detections.scores))
            )
            for name, metric in self.own.items()
        }
        if folder.kind == "weak":
            tagging = evaluate(reference, events=detections.events)["tagging_f1"]
            return found | {"tagging_f1": tagging}
        settings = Settings(Collar(self.decoding.collar))
        found |= evaluate(reference, detections.events, detections.scores, settings=settings)
        if "mpauc" in self.select_by and "mpauc" not in found:
            raise UserError(f"{folder.path} has too many segments for mpauc: select by another")
        if "detection_map" in self.select_by:
            left_out = folder.unscored_classes
            found["detection_map"] = detection_map(reference, detections.candidates, left_out)
        return found
