"""A rehearsal: a recipe's own run.sh in a scratch folder, for a few steps, on generated audio."""

import argparse
import json
import os
import re
import runpy
import shlex
import statistics
import subprocess
import sys
import zlib
from collections.abc import Generator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import yaml

from sed.config import Phase, System
from sed.config.training import parse_batch
from sed.errors import UserError
from sed.events import event_table
from sed.formats.audio import AudioSource
from sed.formats.datadir import DataFolder, read_data_folder, write_data_folder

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
        if not any(datadir.glob("[!.]*/wav.scp")):
            if classes := runpy.run_path(str(options.local / "prepare.py")).get("CLASSES"):
                return classes, {}
            datadir = scratch / "corpus"
            list(self.run([], stage=0, stop_stage=0, datadir=datadir, corpus=options.corpus))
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
            path, kind = datadir / name, kind_of(name, real)
            write_data_folder(_generated(path, kind, tuple(classes), clips, system, segments))


def kind_of(name: str, real: Mapping[str, DataFolder]) -> str:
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


def step_seconds(phase: Path) -> float:
    """Of a phase that logged every step. The first half, which warms up, is left out."""
    rows = map(json.loads, (phase / "history.jsonl").read_text(encoding="utf-8").splitlines())
    times = [row["step_seconds"] for row in rows if row["split"] == "train"]
    return statistics.median(times[len(times) // 2 :])
