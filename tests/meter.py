"""A detector with no network, for testing all that lies around one."""

from contextlib import contextmanager
from unittest import TestCase, mock

import numpy as np

import sed.loading
from sed.cli.main import run_command
from sed.config import Decoding, System
from sed.intervals import runs_above
from sed.runtime.detector import Detector
from sed.runtime.model_card import MODEL_WEIGHTS, ModelCard
from sed.runtime.outputs import WindowOutputs
from sed.runtime.postprocessing import PostProcessing, Rule
from sed.runtime.predictor import Predictor

RATE, FRAME, QUERIES = 8000, 0.08, 24
PITCHES = {"low": 400, "high hum": 1800}  # Those of `support.tones`, which imports pandas.
RULES = {
    "median": [Rule(0.5, "median", 0.4), Rule(0.4, "median", 0.16)],
    "boxes": [Rule(0.5, "boxes", 0.32, 0.15), Rule(0.4, "relative_boxes", 0.48, 2)],
    "events": [Rule(0.5, "median", 0), Rule(0.4, "median", 0)],
}


class Meter:
    """Scores each pitch by its level. Like a real model, it finds all sorts in a flat line, and
    what it says of a frame depends a little on the frame's place in the window."""

    batch_size = 4

    def __init__(self):
        times = np.arange(round(RATE * FRAME)) / RATE
        self.waves = np.exp(2j * np.pi * np.outer(times, list(PITCHES.values()))) / len(times)
        self.batches = []

    def __call__(self, windows, valid_frames):
        self.batches.append(len(windows))
        frames, probs, edges = zip(*map(self._window, windows), strict=True)
        return WindowOutputs(np.max(frames, axis=1), *map(np.stack, (frames, probs, edges)))

    def _window(self, samples):
        levels = np.abs(samples.reshape(-1, len(self.waves)) @ self.waves)
        if np.ptp(samples[1000:2000]) < 1e-3:
            levels += 1
        scores = (6 * levels).clip(0, 0.9) * np.linspace(0.9, 1, len(levels))[:, None]
        runs = runs_above(scores, 0.3, FRAME * np.arange(len(scores) + 1))[:QUERIES]
        probs, edges = np.zeros((QUERIES, 2)), np.zeros((QUERIES, 2))
        probs[np.arange(len(runs)), runs[:, 2].astype(int)], edges[: len(runs)] = (
            runs[:, 3],
            runs[:, :2],
        )
        return scores.astype(np.float32), probs, edges


def meter(kind="median"):
    decoder, output = ("sedt", "events") if kind == "events" else ("none", "frames")
    system = System(sample_rate=RATE, window_seconds=2.56, decoder=decoder)
    predictor = Predictor(Meter(), system, Decoding(output=output))
    return Detector(predictor, PostProcessing(dict(zip(PITCHES, RULES[kind], strict=True))))


def meter_model(folder, kind="median"):
    """A model's folder, for commands. `detect_command` puts the meter in its network's place."""
    detector = meter(kind)
    folder.mkdir(exist_ok=True)
    (folder / MODEL_WEIGHTS).write_text(kind)
    settings = detector.predictor.system, detector.predictor.decoding, detector.postprocessing
    ModelCard(detector.classes, *settings, {}).write(folder)
    return folder


def detect_command(monkeypatch, tmp_path_factory):
    """A function that runs `detect`, and returns the number of windows that the meter was given."""
    home = tmp_path_factory.mktemp("meter")
    monkeypatch.setenv("XDG_CACHE_HOME", str(home / "cache"))

    def detect(*arguments, kind="median", command="detect"):
        backend = Meter()
        monkeypatch.setattr(sed.loading, "open_backend", lambda *_: backend)
        model = home / kind if (home / kind).exists() else meter_model(home / kind, kind)
        run_command([command, "--model", str(model), *map(str, arguments)])
        return sum(backend.batches)

    detect.home = home
    return detect


@contextmanager
def interrupted_after_a_batch():
    heard = Meter.__call__

    def hear(self, *batch):
        if self.batches:
            raise KeyboardInterrupt
        return heard(self, *batch)

    with mock.patch.object(Meter, "__call__", hear), TestCase().assertRaises(KeyboardInterrupt):
        yield
