"""Speed and peak memory of the whole `detect` command on 12 minutes and on 2 hours at 44.1 kHz."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import soundfile
from workbench import folders, measure, phase_options, write_corpus

PRESET = "TEMPLATE/jitter/small"


def untrained_model(root: Path) -> Path:
    write_corpus(root, 2)
    options, exp = phase_options(root, PRESET, 2), ["--exp", root / "exp"]
    measure("-m", "sed", "dump", *options)
    measure("-m", "sed", "train", *options, *exp, "--max_steps=1")
    measure("-m", "sed", "tune", "--phase=finetune", *exp, *folders(root))
    return root / "exp/model"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help=f"default: {PRESET}, untrained")
    options = parser.parse_args()
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch:
        model, path = options.model or untrained_model(Path(scratch)), Path(scratch, "long.wav")
        for minutes in 12, 120:
            with soundfile.SoundFile(path, "w", 44_100, 1) as file:
                for _ in range(60 * minutes):
                    file.write(random.uniform(-0.3, 0.3, 44_100) * random.random() ** 4)
            seconds, megabytes, _ = measure("-m", "sed", "detect", "--model", model, path)
            speed = 60 * minutes / seconds
            print(f"{minutes} min: {seconds:.1f} s, {speed:.0f} × real time, {megabytes:.0f} MB")


if __name__ == "__main__":
    main()
