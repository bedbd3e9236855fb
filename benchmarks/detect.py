"""Time and peak memory of the whole `detect` command."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from workbench import folders, phase_options, run, write_corpus

RATE = 44_100


def untrained_model(preset: str, scratch: Path) -> Path:
    write_corpus(root := Path(tempfile.mkdtemp(dir=scratch)), 2)
    words, exp = phase_options(root, preset, 2), ["--exp", root / "exp", "--ngpu=0"]
    decode = next(word for word in words if word.endswith("decode.yaml"))
    run("dump", *words)
    run("train", *words, *exp, "--max_steps=1")
    run("tune", f"--config={decode}", "--phase=finetune", *exp, *folders(root))
    return root / "exp/model"


def write_noise(path: Path, seconds: float, random: np.random.Generator) -> Path:
    """Its level changes every half second."""
    path.parent.mkdir(exist_ok=True)
    with soundfile.SoundFile(path, "w", RATE, 1) as file:
        for _ in range(round(2 * seconds)):
            file.write(random.uniform(-0.3, 0.3, RATE // 2) * (0.01 + random.random() ** 4))
    return path


def detect(name: str, model: Path, audio: Path, seconds: float, rounds: int = 1) -> None:
    words = "detect", "--device=cpu", "--cache_gb=0", "--model", model, audio
    best = min(run(*words) for _ in range(rounds))
    speed = f"{seconds / best.seconds:.0f} × real time"
    print(f"{name}: {best.seconds:.2f} s, {speed}, {best.megabytes:.0f} MB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="in place of the demo's, after one step")
    parser.add_argument("--minutes", type=float, default=60, help="of the long recording")
    parser.add_argument("--files", type=int, default=20_000, help="of half a second each")
    options = parser.parse_args()
    random, seconds = np.random.default_rng(0), 60 * options.minutes
    with tempfile.TemporaryDirectory() as scratch:
        root, length = Path(scratch), f"{options.minutes:g} minutes"
        long = write_noise(root / "long.wav", seconds, random)
        model = options.model or untrained_model("demo/jitter/small", root)
        # This comes first, and has several rounds, so that none is timed on a cold disk.
        detect("5 seconds", model, write_noise(root / "five.wav", 5, random), 5, rounds=3)
        detect(length, model, long, seconds)
        for number in range(options.files):
            write_noise(root / f"short/{number}.wav", 0.5, random)
        detect(f"{options.files:,} half-second files", model, root / "short", options.files / 2)


if __name__ == "__main__":
    main()
