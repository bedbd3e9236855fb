"""Time `tune`, `report` and `score` at 400 classes, beside another copy of the package.

  tools/venv/bin/python benchmarks/many_classes.py --baseline DIR

DIR holds that copy's `sed` folder; `git worktree add DIR COMMIT` makes one. The two copies
must give the same rules and scores. Run it on an idle machine.
"""

import argparse
import contextlib
import json
import os
import resource
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import soundfile
from workbench import measure

from sed.formats.audio import AudioSource
from sed.formats.datadir import DataFolder, write_data_folder
from sed.reporting.tables import markdown_table

ROOT = Path(__file__).resolve().parent.parent
CLASSES = tuple(f"class{number}" for number in range(400))
RATE = 8000
TINY_MODEL = (
    f"--sample_rate {RATE} --window_seconds 2.56 --conv_channels 4 --width 32 --feed_forward 32 "
    "--context_layers 1 --batch train=4 --max_steps 2 --validations 1"
)


class Timed(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float
    output: str


Job = tuple[str, Timed, dict[str, Any]]  # Its name, its cost, and what the copies must agree on.


def run(package: Path, arguments: str) -> Timed:
    os.environ["PYTHONPATH"] = str(package)
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = measure("-m", "sed", *arguments.split())
    cpu_seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return Timed(done.seconds, cpu_seconds, done.megabytes, done.output)


def drawn_events(recordings: int, seconds: float, count: int) -> pd.DataFrame:
    random = np.random.default_rng(0)
    lengths = random.uniform(0.2, min(seconds, 2), count)
    onsets = random.uniform(0, seconds - lengths)
    columns = {
        "filename": [f"{number}.wav" for number in np.arange(count) % recordings],
        "onset": onsets.round(3),
        "offset": (onsets + lengths).round(3),
        "event_label": random.choice(CLASSES, count),
    }
    return pd.DataFrame(columns)


def write_set(folder: Path, clips: int, seconds: float, events: int) -> None:
    random, audio = np.random.default_rng(clips), {}
    (sounds := folder.parent.parent / "audio" / folder.name).mkdir(parents=True)
    for name in (f"{number}.wav" for number in range(clips)):
        levels = random.uniform(0.01, 0.3, round(10 * seconds)).repeat(RATE // 10)
        soundfile.write(sounds / name, levels * random.normal(size=len(levels)), RATE)
        audio[name] = AudioSource(sounds.resolve() / name)
    labels = drawn_events(clips, seconds, events)
    write_data_folder(DataFolder(folder, audio, dict.fromkeys(audio, seconds), CLASSES, labels))


def score_options(name: str, recordings: int, seconds: float, count: int) -> str:
    """Write a reference, and detections of which most are near its events."""
    random, truth = np.random.default_rng(1), drawn_events(recordings, seconds, count)
    found = truth.assign(
        offset=(truth["offset"] + random.exponential(0.1, count)).round(3),
        event_label=truth["event_label"].mask(
            random.random(count) < 0.3, random.choice(CLASSES, count)
        ),
        confidence=random.random(count).round(4),
    )
    durations = pd.DataFrame({"filename": truth["filename"].unique(), "duration": seconds})
    tables = {"ref": truth, "events": found, "durations": durations}
    for option, table in tables.items():
        table.to_csv(f"{name}_{option}.tsv", sep="\t", index=False)
    return " ".join(f"--{option} {name}_{option}.tsv" for option in tables)


def figures(results: dict[str, Any]) -> dict[str, float]:
    return {name: round(value, 9) for name, value in results.items() if isinstance(value, float)}


def score_jobs(package: Path) -> Iterator[Job]:
    run(package, f"score --bootstrap 2 {score_options('warm', 9, 10, 99)}")  # Compiles, once ever.
    for name, options in (
        (
            "--bootstrap 1000, 3,000 recordings",
            f"--bootstrap 1000 {score_options('many', 3000, 10, 12_000)}",
        ),
        ("--events, 24 hours and 200,000 events", score_options("long", 24, 3600, 200_000)),
    ):
        timed = run(package, f"score --json {options}")
        yield f"score {name}", timed, figures(json.loads(timed.output))


def search_jobs(package: Path, sizes: list[int]) -> Iterator[Job]:
    os.environ["PYTHONPATH"] = str(package)
    script = ROOT / "benchmarks" / "tuning_search.py"
    measure(script, 5)  # Compiles, the first time ever.
    for clips in sizes:
        done = measure(script, clips)
        seconds, cpu_seconds, rules = json.loads(done.output)
        timed = Timed(seconds, cpu_seconds, done.megabytes, "")
        yield f"tune's search alone, {clips:,} clips", timed, rules


def recipe_jobs(package: Path, exp: Path, clips: int) -> Iterator[Job]:
    """Both copies tune and report the phase that the first one trained."""
    if not Path("trained").exists():
        write_set(Path("tiny", "data", "train"), 8, 2.0, 40)
        write_set(Path("tiny", "data", "dev"), 4, 2.0, 40)
        write_set(Path("data", "dev"), clips, 0.5, clips)
        write_set(Path("data", "test"), 300, 4.0, 2000)
        tiny = "--datadir tiny/data --dumpdir tiny/dump"
        run(package, f"dump --sample_rate {RATE} {tiny}")
        run(package, f"train --exp trained --phase train --ngpu 0 {tiny} {TINY_MODEL}")
    shutil.copytree("trained", exp)
    folders = f"--datadir data --dumpdir {exp}_dump"
    run(package, f"dump --sample_rate {RATE} {folders}")
    options = f"--exp {exp} --ngpu 0 {folders}"
    timed = run(package, f"tune --phase train --tune thresholds median boxes {options}")
    rules = json.loads((exp / "model" / "model.json").read_text())["postprocessing"]
    yield f"tune, {clips:,} half-second clips", timed, rules
    run(package, f"decode --sets test {options}")
    timed = run(package, f"report --sets test --exp {exp} --datadir data")
    results = json.loads((exp / "results.json").read_text())["test"]
    yield "report, 300 clips of 4 s", timed, figures(results)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=Path, metavar="DIR")
    parser.add_argument("--clips", type=int, default=1000, help="that the command tunes on")
    parts = ["score", "search", "recipe"]
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    baseline = options.baseline and options.baseline.resolve()

    def jobs(package: Path, exp: str, sizes: list[int]) -> dict[str, tuple[Timed, Any]]:
        waiting = {
            "score": score_jobs(package),
            "search": search_jobs(package, sizes),
            "recipe": recipe_jobs(package, Path(exp), options.clips),
        }
        return {name: (timed, got) for part in options.only for name, timed, got in waiting[part]}

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        theirs = jobs(baseline, "theirs", [200]) if baseline else {}
        ours = jobs(ROOT, "ours", [200, 2000])
    rows = [["400 classes", "Seconds", "MB", "Baseline's seconds", "MB", "Ratio", "CPU ratio"]]
    for name, (mine, _) in ours.items():
        cells = ["–"] * 4
        if name in theirs:
            other = theirs[name][0]
            ratios = other.seconds / mine.seconds, other.cpu_seconds / mine.cpu_seconds
            cells = [
                f"{other.seconds:.1f}",
                f"{other.megabytes:.0f}",
                *(f"{r:.1f}" for r in ratios),
            ]
        rows.append([name, f"{mine.seconds:.1f}", f"{mine.megabytes:.0f}", *cells])
    print(markdown_table(rows))
    if differing := [name for name in theirs if theirs[name][1] != ours[name][1]]:
        raise SystemExit(f"error: the two copies disagree on {'; '.join(differing)}")


if __name__ == "__main__":
    main()
