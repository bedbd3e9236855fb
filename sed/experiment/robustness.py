"""How a model may fare in the field: on sound without its classes, in a room, and in noise."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.random import Generator

from sed.annotations import known_ranges
from sed.data.field import Field, event_free
from sed.data.store import AudioStore
from sed.events import event_table, merge_touching
from sed.experiment.decoded import robustness_figures, set_identity
from sed.formats.audio.arrays import ArrayRecording
from sed.intervals import EVERY_CLASS
from sed.preparation.sets import known_events
from sed.preparation.synthesis import filtered, noise_like, rms, room
from sed.runtime.detector import Detector
from sed.runtime.model_card import MODEL_WEIGHTS, networks_in
from sed.scoring import Collar, Reference, event_counts
from sed.scoring.f_scores import f_scores

# Windows for each figure. A paper-size network on a CPU takes ten seconds over one.
WINDOWS, WINDOWS_IF_SLOW, LARGE_BYTES = 64, 2, 50_000_000
REVERBERATION_SECONDS, DIRECT_DB, SNR_DB = 0.6, -6, 10
SEED = 3  # No stream of training's batches has this number.


def measure_robustness(
    exp: Path, detector: Detector, stores: Iterable[AudioStore], on_gpu: bool
) -> None:
    stamp, system = robustness_figures(exp), detector.predictor.system
    size = sum((home / MODEL_WEIGHTS).stat().st_size for home in networks_in(exp / "model"))
    slow = not on_gpu and size > LARGE_BYTES
    count, samples = WINDOWS_IF_SLOW if slow else WINDOWS, system.window_samples
    sounds: dict[str, Callable[[Generator], np.ndarray]] = {
        "event_free": lambda rng: event_free(rng, samples, system.sample_rate),
        "other_sounds": lambda rng: Field(system).scene(rng, samples),
    }
    stamp.notes = {name: _false_alarms(detector, draw, count) for name, draw in sounds.items()}
    stamp.notes["degraded"] = stamp.read().get("degraded", {}) if stamp.is_current() else {}
    for store in stores:
        figures = None if slow else _degraded(detector, store)
        stamp.notes["degraded"][set_identity(store.folder.path)] = figures
    stamp.save([])


def _false_alarms(
    detector: Detector, draw: Callable[[Generator], np.ndarray], count: int
) -> dict[str, float]:
    sounds = {str(n): draw(np.random.default_rng((SEED, n))) for n in range(count)}
    events = _detected(detector, sounds)
    spans = merge_touching(events.assign(event_label=""))
    seconds = count * detector.predictor.system.window_seconds
    return {
        "seconds": round(seconds, 2),
        "false_alarms_per_hour": 3600 * len(events) / seconds,
        "marked": float((spans["offset"] - spans["onset"]).sum() / seconds),
    }


def _degraded(detector: Detector, store: AudioStore) -> dict[str, float] | None:
    """Micro event F1 on some windows that have events, each scored as if it were cut out."""
    folder, system = store.folder, detector.predictor.system
    if folder.events is None or (events := known_events(folder)).empty:
        return None
    rate, length = system.sample_rate, system.window_seconds
    places = events[["filename"]].assign(onset=events["onset"] // length * length).drop_duplicates()
    places = places.sample(min(WINDOWS, len(places)), random_state=SEED, ignore_index=True)
    windows = event_table((name, at, at + length, EVERY_CLASS) for name, at in places.to_numpy())
    known = known_ranges(folder.annotated, folder.durations, folder.classes)
    known = known.intersect(known_ranges(windows, folder.durations, folder.classes))
    reference = Reference(folder.events, folder.durations, folder.classes, known.table())
    clean = [store.read(n, round(a * rate), round(b * rate)) for n, a, b, _ in windows.to_numpy()]

    def event_f1(change: Callable[[np.ndarray], np.ndarray]) -> float:
        sounds = {str(n): change(one) for n, one in enumerate(clean) if len(one)}
        found = _detected(detector, sounds)
        origins = places.iloc[found["filename"].astype(int)]
        found["filename"] = origins["filename"].to_numpy()
        found[["onset", "offset"]] += origins[["onset"]].to_numpy()
        counts = event_counts(reference, found, Collar(detector.predictor.decoding.collar))
        return float(f_scores(counts.sum((0, 1)))["f1"])

    def noisy(samples: np.ndarray) -> np.ndarray:
        pink = noise_like(rng, np.arange(1, 513) ** -0.5, len(samples))
        return samples + pink * (rms(samples) / rms(pink) * 10 ** (-SNR_DB / 20))

    rng, seconds = np.random.default_rng(SEED), min(REVERBERATION_SECONDS, length / 4)
    return {
        "windows": len(windows),
        "clean": event_f1(lambda samples: samples),
        "reverberant": event_f1(lambda one: filtered(one, room(rng, seconds * rate, DIRECT_DB))),
        "noisy": event_f1(noisy),
        "reverberation_seconds": seconds,
        "snr_db": SNR_DB,
    }


def _detected(detector: Detector, sounds: Mapping[str, np.ndarray]) -> pd.DataFrame:
    rate, rules = detector.sample_rate, detector.rules()
    pieces = detector.outputs({n: ArrayRecording(one, rate, None) for n, one in sounds.items()})
    found = {name: events for name, events, _ in detector.events(pieces, rules)}
    return rules.table(found, detector.frame_seconds)
