"""What a rehearsal runs on, and what it reads off a phase that it has run."""

import gc
import json
import resource
import statistics
import sys
import zlib
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import soundfile
import torch

from sed.config import System
from sed.events import event_table
from sed.experiment.sizes import CorpusSize
from sed.formats.audio import AudioSource
from sed.formats.datadir import DataFolder, write_data_folder

EVENTS_PER_CLIP = 3


def generate_sets(
    corpus: CorpusSize, clips: Mapping[str, int], system: System, datadir: Path
) -> None:
    """Write sets like the corpus's, with the given numbers of clips, each one window of tones."""
    for name, count in clips.items():
        like, rng = corpus.of_set(name), np.random.default_rng(zlib.crc32(name.encode()))
        audio, rows = {}, []
        for number in range(count):
            path = datadir / ".audio" / f"{name}_{number}.wav"
            path.parent.mkdir(parents=True, exist_ok=True)
            audio[path.name] = AudioSource(path)
            labels = rng.permutation(corpus.classes)[:EVENTS_PER_CLIP].tolist()
            samples, spans = _tones(len(labels), system, rng)
            soundfile.write(path, samples, system.sample_rate)
            rows += [(path.name, *span, label) for span, label in zip(spans, labels, strict=True)]
        events = event_table(rows)
        tags = {clip: tuple(own["event_label"]) for clip, own in events.groupby("filename")}
        segments = events.drop_duplicates("filename").assign(segment=list(audio))
        folder = DataFolder(
            datadir / name,
            audio,
            dict.fromkeys(audio, system.window_seconds),
            corpus.classes,
            events=events if like[0].labels == "strong" else None,
            tags=tags if like[0].labels == "weak" else None,
            segments=segments if any(some.segments for some in like) else None,
        )
        write_data_folder(folder)


def _tones(count: int, system: System, rng: np.random.Generator) -> tuple[np.ndarray, list]:
    """A window of faint noise with `count` tones, and their onsets and offsets."""
    times = np.arange(system.window_samples) / system.sample_rate
    samples = 0.01 * rng.standard_normal(len(times))
    spans = (system.window_seconds * rng.uniform([0, 0.6], [0.4, 0.95], (count, 2))).round(3)
    for onset, offset in spans:
        pitch = rng.uniform(0.01, 0.4) * system.sample_rate
        samples += 0.2 * np.sin(2 * np.pi * pitch * times) * ((onset <= times) & (times < offset))
    return samples, spans.tolist()


def step_seconds(phase: Path) -> float:
    """Of a phase that logged every step. The first half, which warms up, is left out."""
    rows = map(json.loads, (phase / "history.jsonl").read_text(encoding="utf-8").splitlines())
    times = [row["step_seconds"] for row in rows if row["split"] == "train"]
    return statistics.median(times[len(times) // 2 :])


def peak_memory(device: torch.device) -> int:
    """Bytes: what torch has held on a GPU since the last call, or else the process's peak."""
    if device.type != "cuda":
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
    peak = torch.cuda.max_memory_reserved(device)
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats(device)
    return peak
