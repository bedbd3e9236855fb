"""Time `tune`, `report` and `score` at 400 classes. Run it on an idle machine."""

import argparse
import contextlib
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from workbench import run

from sed.formats.audio import AudioSource
from sed.formats.datadir import DataFolder, write_data_folder

CLASSES = tuple(f"class{number}" for number in range(400))
RATE = 8000
TINY_MODEL = (
    f"--sample_rate {RATE} --window_seconds 2.56 --conv_channels 4 --width 32 --feed_forward 32 "
    "--context_layers 1 --batch train=4 --max_steps 2 --validations 1"
)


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


def score_options(name: str, recordings: int, seconds: float, count: int) -> list[str]:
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
    return [f"--{option}={name}_{option}.tsv" for option in tables]


def timed(name: str, *words: object) -> None:
    done = run(*words)
    print(f"{name}: {done.seconds:.1f} s, {done.megabytes:.0f} MB", flush=True)


def time_score() -> None:
    run("score", "--bootstrap=2", *score_options("warm", 9, 10, 99))  # Compiles, once ever.
    many, long = score_options("many", 3000, 10, 12_000), score_options("long", 24, 3600, 200_000)
    timed("score --bootstrap 1000, 3,000 recordings", "score", "--bootstrap=1000", *many)
    timed("score --events, 24 hours and 200,000 events", "score", *long)


def time_stages(clips: int) -> None:
    write_set(Path("tiny/data/train"), 8, 2.0, 40)
    write_set(Path("tiny/data/dev"), 4, 2.0, 40)
    write_set(Path("data/dev"), clips, 0.5, clips)
    write_set(Path("data/test"), 300, 4.0, 2000)
    tiny, full = ([f"--datadir={root}/data", f"--dumpdir={root}/dump"] for root in ("tiny", "."))
    exp = "--exp=exp", "--ngpu=0"
    for folders in tiny, full:
        run("dump", "--sample_rate", RATE, *folders)
    run("train", "--phase=train", *exp, *tiny, *TINY_MODEL.split())
    search = "--tune", "thresholds", "median", "boxes"
    timed(f"tune, {clips:,} half-second clips", "tune", "--phase=train", *search, *exp, *full)
    run("decode", "--sets=test", *exp, *full)
    timed("report, 300 clips of 4 s", "report", "--sets=test", "--exp=exp", "--datadir=data")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clips", type=int, default=1000, help="that `tune` is given")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        time_score()
        time_stages(options.clips)


if __name__ == "__main__":
    main()
