"""A rehearsal: a recipe's own run.sh in a scratch folder, for a few steps, on generated audio."""

import argparse
import json
import os
import platform
import re
import runpy
import shlex
import shutil
import statistics
import subprocess
import sys
import zlib
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import torch
import yaml

from sed.config import Phase, System
from sed.config.training import parse_batch
from sed.download.weights import NotDownloadedError, offline
from sed.errors import UserError
from sed.events import event_table
from sed.experiment.phase import WEIGHTS, PhaseRecord
from sed.experiment.training import with_lookups
from sed.formats.audio import AudioSource
from sed.formats.datadir import FOLDS, DataFolder, read_data_folder, write_data_folder
from sed.models.network import Network
from sed.models.weights import find_pretrained
from sed.training.devices import GIB, describe

# A GPU is given enough clips to fill a validation's batch, and steps to get past compilation.
CLIPS = {"cuda": 32, "cpu": 2}
STEPS = {"cuda": 10, "cpu": 4}
# On a CPU, a larger network takes one step on one clip.
LARGE_PARAMETERS = 5_000_000
EVENTS_PER_CLIP = 3
KINDS = ("strong", "weak", "unlabelled")
SETTING = re.compile(r"\w+: .*  # ")  # A line of --print_config.
Values = dict[str, Any]


class Recipe:
    """A preset, with the options of `rehearse`, which are those of the real run."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.script = options, options.preset.absolute().parents[1] / "run.sh"
        if not self.script.is_file():
            raise UserError(f"{options.preset} is no recipe's preset: there is no {self.script}")
        # A rehearsal shares no phase with other experiments, and has one process.
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        for name in "--share", "--processes":
            parser.add_argument(name)
        self.train_args = parser.parse_known_args(shlex.split(options.train_args))[1]
        sections = "".join(self.run([], print_config="true")).split("# ==== ")[1:]
        phases = [text.partition("\n")[::2] for text in sections]
        self.phases: dict[str, Values] = {
            name: yaml.safe_load("\n".join(filter(SETTING.match, text.splitlines())))
            for name, text in (phases[-1:] if options.init_model else phases)
        }
        if not self.phases:
            raise UserError(f"{options.preset} is not a preset: it has no phase's YAML file")
        *_, self.last = self.phases.values()

    def run(self, train_args: Sequence[str], **options: object) -> Generator[str, None, None]:
        """Run run.sh here, and yield its lines. If it fails, so does this, with its last words."""
        given = self.options
        options |= {
            "preset": given.preset.name,
            "train_args": shlex.join([*self.train_args, *train_args]),
            "decode_args": given.decode_args,
            "test_sets": shlex.join(given.test_sets),
            "seed": given.seed,
            "init_model": given.init_model,
            "python": sys.executable,
            "rehearse": "false",
            "official": "false",
        }
        words = [f"--{name}={value}" for name, value in options.items() if value is not None]
        said: list[str] = []
        with subprocess.Popen(
            ["bash", self.script, *words],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            env=os.environ | {"SED_BACKEND": "local"},
        ) as process:
            try:
                for line in process.stdout or ():
                    said = [line] if line.startswith("== ") else [*said, line]
                    yield line
            except BaseException:
                process.terminate()
                process.communicate()
                raise
        if process.returncode:
            errors = [line.removeprefix("error: ") for line in said if line.startswith("error: ")]
            raise UserError("".join(errors[:1] or said).strip())

    def corpus(self, scratch: Path) -> tuple[Sequence[str], dict[str, DataFolder]]:
        """Its classes, and its sets unless they are yet to be downloaded."""
        options, datadir = self.options, self.options.datadir
        if not (any(datadir.glob("[!.]*/wav.scp")) or (datadir / FOLDS).exists()):
            if classes := runpy.run_path(str(options.local / "prepare.py")).get("CLASSES"):
                return classes, {}
            datadir = scratch / "corpus"
            list(self.run([], stage=0, stop_stage=0, datadir=datadir, corpus=options.corpus))
        datadir = datadir / "fold1" if (datadir / FOLDS).exists() else datadir
        sets = [read_data_folder(path.parent) for path in sorted(datadir.glob("[!.]*/wav.scp"))]
        return sets[0].classes, {folder.path.name: folder for folder in sets}

    def generate_sets(
        self, classes: Sequence[str], real: Mapping[str, DataFolder], clips: int, datadir: Path
    ) -> None:
        """Each set that the recipe reads, with so many clips, each one window of tones."""
        phases = [Phase.of(values) for values in self.phases.values()]
        batches = [spec for phase in phases for spec in parse_batch(phase.optimisation.batch)]
        names = {"dev", *self.options.test_sets, *(spec.set_name for spec in batches)}
        names |= {phase.optimisation.valid_set for phase in phases}
        if real and (absent := sorted(names - real.keys())):
            raise UserError(f"the corpus has no set named {absent[0]}, only {', '.join(real)}")
        system = phases[-1].system
        segments = "recognition" in system.tasks or any(spec.trimmed for spec in batches)
        for name in sorted(names):
            path, kind = datadir / name, _kind(name, real)
            write_data_folder(_generated(path, kind, tuple(classes), clips, system, segments))


def fetch_weights(recipe: Recipe) -> None:
    """Of the phases that are yet to be trained, and that start from no earlier weights."""
    options, with_weights = recipe.options, set()
    for name, values in recipe.phases.items():
        if values["init"] in with_weights or options.init_model:
            with_weights.add(name)
        elif values["max_steps"] or values is recipe.last:
            with_weights.add(name)
            if not (options.exp / name / WEIGHTS).exists():
                find_pretrained(System.among(values), values["pretrained"])


def rehearse(recipe: Recipe, scratch: Path) -> None:
    """Print each phase's figures as it ends, scaled to the real run."""
    options, gpus = recipe.options, min(1, recipe.options.ngpu)
    device, processes = "cuda" if gpus else "cpu", max(1, options.ngpu) * options.num_nodes
    _describe_machine(recipe, device)
    classes, real = recipe.corpus(scratch)
    recipe.generate_sets(classes, real, CLIPS[device], scratch / "data")
    brief = {
        name: _shortened(values, device, processes, real) for name, values in recipe.phases.items()
    }
    words = [f"--{name}.{key}={value}" for name in brief for key, value in brief[name].items()]
    places = {"datadir": scratch / "data", "dumpdir": scratch / "dump", "expdir": scratch}
    seconds, size = 0.0, 0
    with closing(recipe.run(words, stage=1, tag="exp", ngpu=gpus, nj=1, **places)) as lines:
        for folder, result in _finished([scratch / "exp" / name for name in brief], lines):
            if not result["steps"]:
                print(f"{folder.name}: no steps", flush=True)
                continue
            size += sum(file.stat().st_size for file in folder.glob("*.safetensors"))
            for checkpoint in folder.glob("checkpoint-*"):
                size += 2 * checkpoint.stat().st_size  # A real run keeps two.
                checkpoint.unlink()
            values, is_whole = recipe.phases[folder.name], "batch" not in brief[folder.name]
            clips = sum(spec.clips for spec in parse_batch(values["batch"]))
            step = _step_seconds(folder) * (1 if is_whole else clips) / processes
            seconds += step * (steps := values["max_steps"])
            facts = [
                result["precision"],
                "the real batch" if is_whole else "a batch of one clip",
                f"peak memory {result['peak_memory'] / GIB:.1f} GiB",
                f"{step:.3g} s a step",
                f"{_duration(step * steps)} for {steps:,} steps",
            ]
            print(f"{folder.name}: {', '.join(facts)}", flush=True)
    print(f"Time: about {_duration(seconds)} for the steps; validation and decoding come on top")
    dump = _dump_size(real, recipe.last["sample_rate"])
    print(f"Disk: about {size / 1e9:.1f} GB for the experiment, and {dump} for the dump")


def _describe_machine(recipe: Recipe, device: str) -> None:
    ffmpeg = shutil.which("ffmpeg") or "not found; clips from YouTube need it"
    print(f"Device: {describe(torch.device(device))}")
    print(f"Python {platform.python_version()}, torch {torch.__version__}, ffmpeg: {ffmpeg}")
    try:
        with offline():
            fetch_weights(recipe)
        print("Pretrained weights: none are missing", flush=True)
    except NotDownloadedError as error:
        print(f"Pretrained weights: {error.name} is yet to be downloaded", flush=True)


def _shortened(
    values: Values, device: str, processes: int, real: Mapping[str, DataFolder]
) -> Values:
    """The keys that make a phase brief. One process takes in turn the micro-batches of all."""
    brief = {"pretrained": "random", "valid_pattern": "", "validations": 1, "restarts": 0}
    brief |= {"log_steps": 1, "accumulate": values["accumulate"] * processes}
    if device == "cpu":
        network = Network(with_lookups(Phase.of(values)).system, ["any"])
        if sum(weight.numel() for weight in network.parameters()) > LARGE_PARAMETERS:
            specs = parse_batch(values["batch"])
            best = min(specs, key=lambda spec: KINDS.index(_kind(spec.set_name, real)))
            brief |= {"batch": f"{best.set_name}{':segments' * best.trimmed}=1", "accumulate": 1}
            return brief | {"max_steps": min(values["max_steps"], 1)}
    return brief | {"max_steps": min(values["max_steps"], STEPS[device])}


def _finished(phases: list[Path], lines: Iterable[str]) -> Iterator[tuple[Path, Values]]:
    """Each phase with its result, as soon as the run whose `lines` these are has finished it."""
    for _ in lines:
        for folder in list(phases):
            if (record := PhaseRecord.read(folder)) and record.result:
                phases.remove(folder)
                yield folder, record.result


def _dump_size(sets: Mapping[str, DataFolder], rate: int) -> str:
    """HDF5 audio at that rate is read in place."""
    seconds = sum(
        folder.durations[name]
        for folder in sets.values()
        for name, source in folder.audio.items()
        if source.hdf5_rate != rate
    )
    return f"{4 * rate * seconds / 1e9:.1f} GB" if sets else f"{4 * rate * 3.6e-6:.2f} GB an hour"


def _duration(seconds: float) -> str:
    for unit, length in ("days", 86400), ("hours", 3600), ("minutes", 60):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} s"


def _kind(name: str, real: Mapping[str, DataFolder]) -> str:
    """Before a corpus is prepared, a set's name tells its kind of labels."""
    if name in real:
        return real[name].kind
    return next((kind for kind in KINDS if name.endswith(kind)), "strong")


def _generated(
    path: Path, kind: str, classes: tuple[str, ...], clips: int, system: System, segments: bool
) -> DataFolder:
    rng, audio, rows = np.random.default_rng(zlib.crc32(path.name.encode())), {}, []
    for number in range(clips):
        file = path.parent / ".audio" / f"{path.name}_{number}.wav"
        file.parent.mkdir(parents=True, exist_ok=True)
        audio[file.name] = AudioSource(file)
        labels = rng.permutation(classes)[:EVENTS_PER_CLIP].tolist()
        samples, spans = _tones(len(labels), system, rng)
        soundfile.write(file, samples, system.sample_rate)
        rows += [(file.name, *span, label) for span, label in zip(spans, labels, strict=True)]
    events = event_table(rows)
    tags = {clip: tuple(own["event_label"]) for clip, own in events.groupby("filename")}
    firsts = events.drop_duplicates("filename").assign(segment=list(audio))
    return DataFolder(
        path,
        audio,
        dict.fromkeys(audio, system.window_seconds),
        classes,
        events=events if kind == "strong" else None,
        tags=tags if kind == "weak" else None,
        segments=firsts if segments else None,
    )


def _tones(count: int, system: System, rng: np.random.Generator) -> tuple[np.ndarray, list]:
    """A window of faint noise with `count` tones, and their onsets and offsets."""
    times = np.arange(system.window_samples) / system.sample_rate
    samples = 0.01 * rng.standard_normal(len(times))
    spans = (system.window_seconds * rng.uniform([0, 0.6], [0.4, 0.95], (count, 2))).round(3)
    for onset, offset in spans:
        pitch = rng.uniform(0.01, 0.4) * system.sample_rate
        samples += 0.2 * np.sin(2 * np.pi * pitch * times) * ((onset <= times) & (times < offset))
    return samples, spans.tolist()


def _step_seconds(phase: Path) -> float:
    """Of a phase that logged every step. The first half, which warms up, is left out."""
    rows = map(json.loads, (phase / "history.jsonl").read_text(encoding="utf-8").splitlines())
    times = [row["step_seconds"] for row in rows if row["split"] == "train"]
    return statistics.median(times[len(times) // 2 :])
