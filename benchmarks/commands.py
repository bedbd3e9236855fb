"""Wall time of the everyday commands, start-up included, on a small input and on a large one.

The audio is mixed from generated whistles and hisses, and the model is a new recipe's.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile
from workbench import measure, run

RATE = 16000
LOAD = "import sed, sys; detector = sed.load(sys.argv[1]); "
STREAM = (
    "import soundfile, pathlib; live = detector.stream(16000)\n"
    "for path in pathlib.Path(sys.argv[2]).glob('*.wav'):\n"
    "    for block in soundfile.blocks(path, 1600, dtype='float32'): live.push(block)"
)


def write_sounds(folder: Path) -> None:
    random = np.random.default_rng(0)
    for number in range(10):
        times = np.arange(round(RATE * random.uniform(0.5, 2))) / RATE
        whistle = np.sin(2 * np.pi * random.uniform(1000, 2000) * times * (1 + times / 8))
        for name, sound in ("whistle", whistle), ("hiss", random.uniform(-1, 1, len(times))):
            (folder / name).mkdir(parents=True, exist_ok=True)
            soundfile.write(folder / name / f"{number}.wav", 0.3 * sound, RATE)


def recipe_seconds(recipe: Path) -> float:
    started, words = time.perf_counter(), ["--train_args", "--finetune.max_steps 60"]
    command = [recipe / "jitter/run.sh", "--python", sys.executable, *words]
    subprocess.run(command, check=True, stdout=sys.stderr)
    return time.perf_counter() - started


def timed_on(clips: int, root: Path, model: Path) -> dict[str, float]:
    audio, sounds, found = root / f"audio{clips}", root / "sounds", root / f"found{clips}.tsv"
    commands = {
        "mix": ["--sounds", sounds, "--out", audio, "--clips", clips],
        "new": [root / f"recipe{clips}", "--train", audio],
        "detect": ["--model", model, audio, "--out", found, "--cache_gb", 0],
        "evaluate": ["--model", model, audio],
        "score": ["--ref", audio / "events.tsv", "--events", found],
        "review": [found, audio, "--out", root / f"review{clips}.html"],
        "search": [sounds, audio],
        "export": ["--model", model, "--out", root / f"export{clips}"],
    }
    seconds = {}
    for name, words in commands.items():
        if name == "detect" and not model.exists():
            recipe_seconds(model.parents[3])
        seconds[name] = run(name, *words).seconds
    for name, code in (".detect()", "detector.detect(sys.argv[2])"), (".stream()", STREAM):
        seconds[name] = measure("-c", LOAD + code, model, audio).seconds
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, nargs="+", default=[30, 720], help="of 10 s each")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        write_sounds((root := Path(scratch)) / "sounds")
        recipe = root / f"recipe{options.clips[0]}"
        columns = [timed_on(n, root, recipe / "jitter/exp/small/model") for n in options.clips]
        finished = recipe_seconds(recipe)
    print(f"{'Minutes of audio':18}" + "".join(f"{n / 6:8g}" for n in options.clips))
    for name in columns[0]:
        print(f"{name:18}" + "".join(f"{column[name]:8.1f}" for column in columns))
    print(f"A finished run.sh: {finished:.1f} s")


if __name__ == "__main__":
    main()
