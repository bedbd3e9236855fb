"""What a model reports on generated noise, hum and near-silence, where it should report nothing."""

from pathlib import Path
from typing import Any

import numpy as np

from sed.cache import Artifact
from sed.data.noise import event_free
from sed.events import merge_touching
from sed.runtime.detector import Detector
from sed.runtime.model_card import MODEL_WEIGHTS, model_fingerprint, networks_in

SECONDS = 600
# A paper-size network on a CPU would take a quarter of an hour over those.
LARGE_BYTES, SECONDS_IF_SLOW = 50_000_000, 20
SEED = 3  # The streams of training's batches have lower numbers.


def _stamp(exp: Path) -> Artifact:
    return Artifact(exp / "decode", "event_free.json", model=model_fingerprint(exp / "model"))


def measure_event_free(exp: Path, detector: Detector, on_gpu: bool) -> None:
    system, stamp = detector.predictor.system, _stamp(exp)
    if stamp.is_current() or "detection" not in system.tasks:
        return
    size = sum((home / MODEL_WEIGHTS).stat().st_size for home in networks_in(exp / "model"))
    slow = not on_gpu and size > LARGE_BYTES
    clips = max(1, round((SECONDS_IF_SLOW if slow else SECONDS) / system.window_seconds))
    alarms, marked = 0, 0.0
    for number in range(clips):
        rng = np.random.default_rng((SEED, number))
        sound = event_free(rng, system.window_samples, system.sample_rate)
        events = detector.detect(sound, system.sample_rate)
        spans = merge_touching(events.assign(event_label=""))
        alarms, marked = alarms + len(events), marked + (spans["offset"] - spans["onset"]).sum()
    seconds = clips * system.window_seconds
    figures = {"false_alarms_per_hour": 3600 * alarms / seconds, "marked": marked / seconds}
    stamp.notes["event_free"] = {"seconds": round(seconds, 2), **figures}
    stamp.save([])


def read_event_free(exp: Path) -> dict[str, Any] | None:
    """None where stage 6 has not measured it for this model."""
    stamp = _stamp(exp)
    return stamp.read()["event_free"] if stamp.is_current() else None
