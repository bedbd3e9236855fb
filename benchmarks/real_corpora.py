"""Accuracy and time on real recordings, from the labels to the report, on one core.

`nips4b` and `sprsound` are the shipped recipes, which download their corpora. `species` and `lungs`
give the same audio to `new` as a user's own, with no option set. `finch` needs --finch, a folder of
train/ and test/ with Audacity tracks; it also runs 6 times faster and 30 times slower. The rows of
`new` are scored by `detect` and `score`, against the labels as they are.
"""

import argparse
import json
import os
import resource
import runpy
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import soundfile
from workbench import EGS

from sed.formats.audio import find_audio

SED = sys.executable, "-m", "sed"
COLLARS = {"species": 0.05, "lungs": 0.2, "finch": 0.01}
SPEEDS = {"finch": 1, "finch_faster": 6, "finch_slower": 1 / 30}
ROWS = (*SPEEDS, "nips4b", "species", "sprsound", "lungs")


def call(*words: object) -> str:
    return subprocess.run(list(map(str, words)), check=True, stdout=subprocess.PIPE).stdout.decode()


def recipe(run: Path, *options: object) -> None:
    call(run, "--python", sys.executable, "--nj", 1, *options)


def write_track(audio: Path, rows: list[tuple[float, float, str]]) -> None:
    audio.with_suffix(".txt").write_text("".join(f"{a:.6f}\t{b:.6f}\t{c}\n" for a, b, c in rows))


def as_own_folders(corpus: str, source: Path, out: Path, renamed: Callable[[str], str]) -> None:
    """Links to a corpus's labelled recordings, each with an Audacity track."""
    sets = runpy.run_path(str(EGS / corpus / "local/prepare.py"))["read_corpus"](source).sets
    for name, subset in sets.items():
        if subset.events is None:
            continue
        (folder := out / ("train" if name == "train" else "test")).mkdir(parents=True)
        for recording, path in subset.audio.items():
            (folder / recording).symlink_to(path.resolve())
            own = subset.events[subset.events["filename"] == recording].itertuples()
            write_track(
                folder / recording, [(e.onset, e.offset, renamed(e.event_label)) for e in own]
            )


def lung_sound(label: str) -> str:
    return "normal" if label == "Normal" else "crackle" if label.endswith(" Crackle") else "wheeze"


def relabel_rate(source: Path, out: Path, speed: float) -> float:
    """The same samples at another rate, which must be whole hertz. Returns the true speed."""
    for path in find_audio(source):
        samples, rate = soundfile.read(path, dtype="int16")
        true = round(rate * speed) / rate
        (copy := out / path.relative_to(source).with_suffix(".wav")).parent.mkdir(0o777, True, True)
        soundfile.write(copy, samples, round(rate * speed))
        rows = (line.split("\t") for line in path.with_suffix(".txt").read_text().splitlines())
        write_track(copy, [(float(a) / true, float(b) / true, label) for a, b, label in rows])
    return true


def timed(work: Callable[[], object]) -> dict[str, float]:
    def spent() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before, started = spent(), time.perf_counter()
    work()
    return {"cpu_seconds": spent() - before, "seconds": time.perf_counter() - started}


def own_recordings(home: Path, collar: float) -> dict[str, float]:
    def train() -> None:
        call(*SED, "new", home / "recipe", "--train", home / "train", "--test", home / "test")
        recipe(home / "recipe/jitter/run.sh")

    figures, found = timed(train), home / "found.tsv"
    call(
        *SED,
        "detect",
        "--model",
        home / "recipe/jitter/exp/small/model",
        home / "test",
        "--out",
        found,
    )
    scored = call(
        *SED, "score", "--ref", home / "test", "--events", found, "--collar", collar, "--json"
    )
    return {"collar": collar, "event_f1_micro": json.loads(scored)["event_f1_micro"], **figures}


def shipped_recipe(corpus: str, source: Path, home: Path) -> dict[str, float]:
    places = [word for name in ("data", "dump", "exp") for word in (f"--{name}dir", home / name)]
    figures = timed(lambda: recipe(EGS / corpus / "jitter/run.sh", "--corpus", source, *places))
    (results,) = json.loads((home / "exp/small/results.json").read_text()).values()
    scores = {key: results[key] for key in ("event_f1_micro", "challenge_score") if key in results}
    return {"collar": results["protocol"]["collar"]["seconds"], **scores, **figures}


def run_row(row: str, options: argparse.Namespace) -> dict[str, float]:
    home = options.out.resolve() / row
    if row in SPEEDS:
        speed = relabel_rate(options.finch, home, SPEEDS[row])
        return own_recordings(home, COLLARS["finch"] / speed)
    corpus = {"species": "nips4b", "lungs": "sprsound"}.get(row, row)
    if (source := getattr(options, corpus)) is None:
        recipe(EGS / corpus / "jitter/run.sh", "--stop_stage", -1)
        source = EGS / corpus / "downloads"
    if row == corpus:
        return shipped_recipe(corpus, source.resolve(), home)
    as_own_folders(corpus, source, home, lung_sound if row == "lungs" else str)
    return own_recordings(home, COLLARS[row])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new folder for the experiments")
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    for corpus in "finch", "nips4b", "sprsound":
        parser.add_argument(f"--{corpus}", type=Path, metavar="DIR", help="where it is on disk")
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    for row in options.rows:
        if row in SPEEDS and options.finch is None:
            print(f"{row:14}left out: it needs --finch")
            continue
        figures = run_row(row, options)
        print(f"{row:14}" + "  ".join(f"{k} {v:.4g}" for k, v in figures.items()), flush=True)


if __name__ == "__main__":
    main()
