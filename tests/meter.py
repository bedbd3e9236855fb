"""A detector with no network, for testing all that lies around one."""

from contextlib import contextmanager
from unittest import TestCase, mock

import numpy as np

import sed
from sed.cli import detect as command
from sed.cli.main import run_command
from sed.config import Decoding, System
from sed.intervals import runs_above
from sed.runtime.detector import Detector
from sed.runtime.outputs import WindowOutputs
from sed.runtime.postprocessing import PostProcessing, Rule
from sed.runtime.predictor import Predictor
from sed.runtime.selection import with_classes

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


def detect_command(monkeypatch):
    """A function that runs `detect`, and returns the number of windows that the meter was given."""
    monkeypatch.setattr(command, "model_folders", list)
    monkeypatch.setattr(command, "outputs_fingerprint", str)

    def detect(*arguments, kind="median"):
        detector = meter(kind)

        def load(*_, classes, **__):
            return with_classes(detector, classes) if classes else detector

        monkeypatch.setattr(sed, "load", load)
        run_command(["detect", "--model", kind, *map(str, arguments)])
        return sum(detector.predictor.backend.batches)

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
