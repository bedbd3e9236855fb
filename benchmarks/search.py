"""`search` on NIPS4Bplus, from five examples of each class that occurs in ten recordings.

The five are from five recordings, and all other labelled recordings are ranked. A place is right if
its middle lies within 60 ms of an event of the class; further places in that event do not count.
Then the true labels judge each class's first 20 places, and the search runs again. `unheard` is the
mAP without the recordings of those places.
"""

import argparse
import resource
import runpy
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile
from workbench import EGS, measure

COLLAR, EXAMPLES, VERDICTS, COUNT = 0.06, 5, 20, 2000


def hits(places: pd.DataFrame, truth: pd.DataFrame) -> np.ndarray:
    """The number of the nearest event that each place is in, or -1."""
    middles = places[["onset", "offset"]].mean(axis=1).to_numpy()[:, None]
    gaps = np.maximum(truth["onset"].to_numpy() - middles, middles - truth["offset"].to_numpy())
    gaps[places["filename"].to_numpy()[:, None] != truth["filename"].to_numpy()] = np.inf
    return np.where(gaps.min(axis=1) <= COLLAR, gaps.argmin(axis=1), -1)


def ranked(found: pd.DataFrame, events: pd.DataFrame, heard: pd.DataFrame):
    """Each class's places, best first, and its events, outside the recordings that it has heard."""
    for label, own in heard.groupby("event_label"):
        places, truth = (
            one[(one["event_label"] == label) & ~one["filename"].isin(own["filename"])]
            for one in (found, events)
        )
        if len(truth):
            places = places.sort_values("confidence", ascending=False, kind="stable")
            yield places.assign(event=hits(places, truth)), len(truth)


def scores(found: pd.DataFrame, events: pd.DataFrame, heard: pd.DataFrame) -> str:
    figures = []
    for places, count in ranked(found, events, heard):
        right = (places["event"] >= 0)[(places["event"] < 0) | ~places["event"].duplicated()]
        precision = right.cumsum() / np.arange(1, len(right) + 1)
        figures.append((precision[right].sum() / count, right.head(10).mean()))
    average, first = np.mean(figures, axis=0)
    return f"mAP {average:.3f}, first ten {first:.0%} ({len(figures)} classes)"


def search(home: Path, *options: object) -> pd.DataFrame:
    before, out = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), home / "found.tsv"
    words = home / "examples", home / "archive", "--count", COUNT, "--out", out, *options
    run = measure("-m", "sed", "search", *words)
    spent = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    audio = sum(soundfile.info(path).duration for path in (home / "archive").iterdir())
    print(f"{audio:.0f} s of audio: {run.seconds:.1f} s, {spent:.1f} CPU s, {run.megabytes:.0f} MB")
    return pd.read_csv(out, sep="\t")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="such as egs/nips4b/downloads")
    parser.add_argument("--seed", type=int, default=1, help="of the draw of examples")
    parser.add_argument("--below", type=int, default=688, help="take recordings of lower numbers")
    parser.add_argument("--no_verdicts", action="store_true", help="stop after the first search")
    parser.add_argument("--copies", type=int, default=1, help="of the archive, only to time it")
    options = parser.parse_args()
    sets = runpy.run_path(str(EGS / "nips4b/local/prepare.py"))["read_corpus"](options.corpus).sets
    audio = sets["train"].audio | sets["test"].audio
    audio = {name: path for name, path in audio.items() if int(name[-7:-4]) < options.below}
    events = pd.concat([sets["train"].events, sets["test"].events], ignore_index=True)
    events = events[events["filename"].isin(audio)]
    drawn = events.sample(frac=1, random_state=options.seed)
    drawn = drawn.drop_duplicates(["event_label", "filename"])
    drawn = drawn.sample(frac=1, random_state=options.seed).groupby("event_label")
    examples = drawn.filter(lambda own: len(own) >= 10).groupby("event_label").head(EXAMPLES)
    with tempfile.TemporaryDirectory() as scratch:
        (archive := (home := Path(scratch)) / "archive").mkdir()
        for copy in range(options.copies):
            for name, path in audio.items():
                (archive / f"{copy or ''}{name}").symlink_to(path.resolve())
        (marked := home / "examples").mkdir()
        examples.to_csv(marked / "events.tsv", sep="\t", index=False)
        for name in set(examples["filename"]):
            (marked / name).symlink_to(audio[name].resolve())
        first = search(home)
        if options.copies > 1:
            return
        print("five examples:", scores(first, events, examples), flush=True)
        if options.no_verdicts:
            return
        judged = pd.concat(places.head(VERDICTS) for places, _ in ranked(first, events, examples))
        judged["verdict"] = np.where(judged.pop("event") >= 0, "accept", "reject")
        judged.to_csv(home / "verdicts.tsv", sep="\t", index=False)
        second, heard = (
            search(home, "--labels", home / "verdicts.tsv"),
            pd.concat([examples, judged]),
        )
        print("with verdicts:", scores(second, events, examples))
        print("unheard, before:", scores(first, events, heard))
        print("unheard, after:", scores(second, events, heard))


if __name__ == "__main__":
    main()
