"""Time and peak memory of the whole `detect` command, alone or beside another release."""

import argparse
import os
import tempfile
from pathlib import Path
from unittest.mock import patch

import numpy as np
import soundfile
from workbench import EGS, Measured, folders, measure, phase_options, write_corpus

PRESET = "TEMPLATE/jitter/small"
RATE = 44_100


def untrained_model(root: Path) -> Path:
    write_corpus(root, 2)
    options, exp = phase_options(root, PRESET, 2), ["--exp", root / "exp"]
    measure("-m", "sed", "dump", *options)
    measure("-m", "sed", "train", *options, *exp, "--max_steps=1")
    measure("-m", "sed", "tune", "--phase=finetune", *exp, *folders(root))
    return root / "exp/model"


def write_noise(path: Path, seconds: float, random: np.random.Generator) -> Path:
    """Its level changes every half second."""
    path.parent.mkdir(exist_ok=True)
    with soundfile.SoundFile(path, "w", RATE, 1) as file:
        for _ in range(round(2 * seconds)):
            file.write(random.uniform(-0.3, 0.3, RATE // 2) * (0.01 + random.random() ** 4))
    return path


def detect(package: Path, model: Path, audio: Path) -> Measured:
    """`-P` keeps the current folder, which may be a checkout, off the module path."""
    with patch.dict(os.environ, PYTHONPATH=str(package.resolve())):
        return measure("-P", "-m", "sed", "detect", "--model", model, audio)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--model", type=Path, help=f"default: {PRESET}, untrained")
    add("--baseline", type=Path, metavar="DIR", help="a checkout of another release")
    add("--baseline_model", type=Path, help="if the baseline cannot open --model")
    add("--minutes", type=float, default=120, help="of the long recording")
    add("--files", type=int, default=20_000, help="of half a second each")
    options = parser.parse_args()
    if options.baseline and not (options.baseline / "sed/__init__.py").is_file():
        parser.error(f"{options.baseline} does not hold the package sed")
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        model = options.model or untrained_model(root)
        runs = [(EGS.parent, model)]
        if options.baseline:
            runs.append((options.baseline, options.baseline_model or model))
        for number in range(options.files):
            write_noise(root / f"short/{number}.wav", 0.5, random)
        five = write_noise(root / "five.wav", 5, random)
        long = write_noise(root / "long.wav", 60 * options.minutes, random)
        inputs = {
            f"{options.minutes:g} minutes": (long, 60 * options.minutes),
            "5 seconds": (five, 5),
            f"{options.files:,} half-second files": (root / "short", options.files / 2),
        }
        for run in runs:  # Neither is timed while it compiles, or reads itself from the disk.
            detect(*run, five)
        for name, (audio, seconds) in inputs.items():
            ours, *others = (detect(*run, audio) for run in runs)
            speed = f"{seconds / ours.seconds:.0f} × real time"
            print(f"{name}: {ours.seconds:.2f} s, {speed}, {ours.megabytes:.0f} MB", flush=True)
            for other in others:
                print(
                    f"  baseline: {other.seconds:.2f} s, {other.megabytes:.0f} MB; we are "
                    f"{other.seconds / ours.seconds:.1f} × as fast, in "
                    f"{ours.megabytes / other.megabytes:.0%} of the memory"
                )


if __name__ == "__main__":
    main()
