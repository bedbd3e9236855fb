"""Time and peak memory of the whole `detect` command, beside release 0.2.0.

Each release makes its own models from its own presets, with one step of training.
"""

import argparse
import json
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from workbench import EGS, Measured, folders, phase_options, python_in, write_corpus

RATE = 44_100
COMMANDS = (
    "import json, sys, sed.cli.main as cli; [cli.run_command(c) for c in json.loads(sys.argv[1])]"
)


class Model(NamedTuple):
    checkout: Path
    folder: Path


def untrained_model(checkout: Path, preset: str, scratch: Path, *further: str) -> Model:
    write_corpus(root := Path(tempfile.mkdtemp(dir=scratch)), 2)
    words = [*phase_options(root, preset, 2, checkout), *further]
    exp = ["--exp", str(root / "exp"), "--ngpu=0"]
    decode = next(word for word in words if word.endswith("decode.yaml"))
    commands = [
        ["dump", *words],
        ["train", *words, *exp, "--max_steps=1"],
        ["tune", f"--config={decode}", "--phase=finetune", *exp, *folders(root)],
    ]
    python_in(checkout, "-c", COMMANDS, json.dumps(commands))
    return Model(checkout, root / "exp/model")


def write_noise(path: Path, seconds: float, random: np.random.Generator) -> Path:
    """Its level changes every half second."""
    path.parent.mkdir(exist_ok=True)
    with soundfile.SoundFile(path, "w", RATE, 1) as file:
        for _ in range(round(2 * seconds)):
            file.write(random.uniform(-0.3, 0.3, RATE // 2) * (0.01 + random.random() ** 4))
    return path


def detect(model: Model, audio: Path) -> Measured:
    audio.touch()  # Or a second round would find its scores in the cache.
    words = "-m", "sed", "detect", "--device=cpu", "--model", model.folder, audio
    return python_in(model.checkout, *words)


def compare(name: str, audio: Path, seconds: float, *models: Model, rounds: int = 1) -> None:
    ours, *others = (min(detect(model, audio) for _ in range(rounds)) for model in models)
    speed = f"{seconds / ours.seconds:.0f} × real time"
    print(f"{name}: {ours.seconds:.2f} s, {speed}, {ours.megabytes:.0f} MB", flush=True)
    for other in others:
        print(
            f"  0.2.0: {other.seconds:.2f} s, {other.megabytes:.0f} MB; we are "
            f"{other.seconds / ours.seconds:.1f} × as fast, in "
            f"{ours.megabytes / other.megabytes:.0%} of the memory",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    either = parser.add_mutually_exclusive_group(required=True).add_argument
    either("--baseline", type=Path, metavar="DIR", help="a copy of 0.2.0, as `make bench` unpacks")
    either("--model", help="time only this model, on the long recording")
    add("--minutes", type=float, default=120, help="of the long recording")
    add("--files", type=int, default=20_000, help="of half a second each")
    options = parser.parse_args()
    random, seconds, length = np.random.default_rng(0), 60 * options.minutes, options.minutes
    with tempfile.TemporaryDirectory() as scratch:
        root, ours = Path(scratch), EGS.parent
        long = write_noise(root / "long.wav", seconds, random)
        if options.model:
            compare(f"{length:g} minutes", long, seconds, Model(ours, options.model))
            return
        theirs = options.baseline.resolve()
        demo = [untrained_model(one, "demo/jitter/small", root) for one in (ours, theirs)]
        # This comes first, and has several rounds, so that none is timed on a cold disk.
        compare("demo, 5 seconds", write_noise(root / "five.wav", 5, random), 5, *demo, rounds=3)
        compare(f"demo, {length:g} minutes", long, seconds, *demo)
        new = untrained_model(
            ours, "TEMPLATE/jitter/small", root, f"--config={EGS}/conf/yamnet.yaml"
        )
        whisper = untrained_model(theirs, "urbansed/jitter/small", root)
        system = json.loads((new.folder / "model.json").read_text())["system"]
        about = f"{' '.join(system['front_end'])} at {system['sample_rate']} Hz"
        name = f"a new recipe ({about}) beside Whisper, {length:g} minutes"
        compare(name, long, seconds, new, whisper)
        for number in range(options.files):
            write_noise(root / f"short/{number}.wav", 0.5, random)
        name = f"demo, {options.files:,} half-second files"
        compare(name, root / "short", options.files / 2, *demo)


if __name__ == "__main__":
    main()
