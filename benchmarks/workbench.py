"""What the benchmarks share: a corpus of noise, a preset's phase, and measuring a process."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from sed.config.files import phases_of
from sed.events import event_table
from sed.formats.audio import AudioSource
from sed.formats.datadir import DataFolder, write_data_folder

EGS = Path(__file__).resolve().parent.parent / "egs"
CLASSES = tuple(f"class{number}" for number in range(10))


class Measured(NamedTuple):
    seconds: float
    megabytes: float
    output: str


def measure(*arguments: object) -> Measured:
    """Run Python with `arguments`; give its wall time, peak memory and standard output."""
    started = time.perf_counter()
    command = [sys.executable, *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout is not None
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"failed: {' '.join(command)}")
    return Measured(time.perf_counter() - started, usage.ru_maxrss / 1024, output)


def run(*words: object) -> Measured:
    """One of our commands."""
    return measure("-m", "sed", *words)


def write_corpus(root: Path, clips: int) -> None:
    """Sets `train` and `dev` of 10 s clips at 44.1 kHz, with four events each."""
    random = np.random.default_rng(0)
    for name, count in ("train", clips), ("dev", 2):
        audio, rows = {}, []
        for number in range(count):
            source = audio[f"{name}{number}.wav"] = AudioSource(root / f"{name}{number}.wav")
            soundfile.write(source.path, random.uniform(-0.1, 0.1, 441_000), 44_100)
            for label in random.choice(CLASSES, 4, replace=False):
                rows.append((source.path.name, onset := random.uniform(0, 8), onset + 2, label))
        durations = dict.fromkeys(audio, 10.0)
        write_data_folder(
            DataFolder(root / "data" / name, audio, durations, CLASSES, event_table(rows))
        )


def folders(root: Path) -> list[str]:
    return ["--datadir", str(root / "data"), "--dumpdir", str(root / "dump")]


def phase_options(root: Path, preset: str, clips: int) -> list[str]:
    """The last phase of `preset`, such as `desed/jitter/paper`, from random weights."""
    recipe, _, size = preset.rpartition("/")
    conf = EGS / recipe / "conf" / size
    phase = phases_of(conf)[-1]
    files = [
        word for name in ("common", "decode", phase) for word in ("--config", f"{conf}/{name}.yaml")
    ]
    changes = ["--init=", "--pretrained=random", f"--batch=train={clips}", "--median_seconds=0.3"]
    return [*files, "--phase", phase, *changes, *folders(root)]
