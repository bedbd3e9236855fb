"""Making a graph of 8-bit integers on a data set, and measuring there what that costs."""

import tempfile
from itertools import islice
from pathlib import Path

import numpy as np

from sed.data.feature_cache import FeatureCache
from sed.data.store import AudioStore, dumped
from sed.errors import UserError
from sed.experiment.sets import predict_set, recognise_segments
from sed.formats.audio.samples import has_signal
from sed.formats.datadir import read_data_folder
from sed.models.onnx_export import Feed, quantised
from sed.progress import progress
from sed.runtime.model_card import ModelCard
from sed.runtime.onnx import GraphBackend
from sed.runtime.predictor import Predictor
from sed.scoring import Collar, Settings, evaluate, recognition_metrics
from sed.scoring.inputs import reference_of

CALIBRATION_WINDOWS = 64
METRICS = ("psds1", "psds2", "event_f1", "segment_f1", "tagging_f1", "top1")


class Calibration:
    def __init__(self, dev: Path, card: ModelCard) -> None:
        self.folder, self.card, self.costs = read_data_folder(dev), card, ""

    def quantise(self, graph: bytes) -> bytes:
        """The new graph. `costs` is then a table that sets it beside the old."""
        rate = self.card.system.sample_rate
        with tempfile.TemporaryDirectory() as scratch:
            store = dumped(self.folder, Path(scratch), rate)
            small = quantised(graph, self._feeds(store))
            (before, old), (after, new) = (self._measure(one, store) for one in (graph, small))
        lines = [f"{'On ' + self.folder.path.name:<12}{'float32':>9}{'int8':>9}{'change':>9}"]
        for name, value in before.items():
            lines.append(f"{name:<12}{value:9.4f}{after[name]:9.4f}{after[name] - value:+9.4f}")
        if not before:
            lines = [f"{self.folder.path} has no labels of the model's classes to score it by."]
        gaps = np.abs(new - old)
        lines.append(f"Clip scores move by {gaps.mean():.4f} on average, {gaps.max():.4f} at most.")
        lines.append(f"The graph goes from {len(graph) / 1e6:.1f} to {len(small) / 1e6:.1f} MB.")
        self.costs = "\n".join(lines)
        return small

    def _feeds(self, store: AudioStore) -> list[Feed]:
        """Windows that are spread evenly over the set."""
        system, feeds = self.card.system, []
        size = system.window_samples
        places = [
            (name, start)
            for name, seconds in self.folder.durations.items()
            for start in range(0, max(1, round(seconds * system.sample_rate) - size // 2), size)
        ]
        order = np.random.default_rng(0).permutation(len(places))
        pieces = (store.read(places[n][0], places[n][1], places[n][1] + size) for n in order)
        sounding = (piece for piece in pieces if has_signal(piece))
        for samples in islice(sounding, CALIBRATION_WINDOWS):
            valid_frames = np.array([-(-len(samples) * system.frames // size)], np.int64)
            samples = np.pad(samples, (0, size - len(samples)))[None]
            feeds.append({"samples": samples, "valid_frames": valid_frames})
        if not feeds:
            raise UserError(f"{self.folder.path} holds only silence, so int8 cannot be calibrated")
        return feeds

    def _measure(self, graph: bytes, store: AudioStore) -> tuple[dict[str, float], np.ndarray]:
        """The metrics that the set's labels allow, and its (recordings, classes) clip scores."""
        card, folder, found = self.card, self.folder, {}
        predictor = Predictor(GraphBackend(graph), card.system, card.decoding)
        cache = FeatureCache(store, None)
        predicted = predict_set(predictor, store, cache, together=True)
        outputs = dict(progress(predicted, "Scoring dev", total=len(store.places)))
        labelled = set(folder.classes) == set(card.classes) and folder.kind != "unlabelled"
        if labelled and "detection" in card.system.tasks:
            heard = card.postprocessing.apply(outputs, card.system.frame_seconds, folder.durations)
            scores = heard.scores if folder.classes == card.classes else None
            settings = Settings(Collar(card.decoding.collar))
            found = evaluate(reference_of(folder), heard.events, scores, settings=settings)
            if folder.kind == "weak":
                found = {"tagging_f1": found["tagging_f1"]}
        if labelled and "recognition" in card.system.tasks and folder.segments is not None:
            segments = folder.segments[folder.segments["event_label"] != ""]
            labels = np.array(list(map(card.classes.index, segments["event_label"])))
            found |= recognition_metrics(
                labels, recognise_segments(predictor, store, segments, cache)
            )
        metrics = {name: found[name] for name in METRICS if found.get(name) is not None}
        return metrics, np.stack([one.tags for one in outputs.values()])
