"""The loop of docs/review.md, from no labels, with a listener who answers from the true ones.

CORPUS has train/ and test/, each with WAV files and their Audacity tracks. No command sees the
tracks of train/.
"""

import argparse
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd

from sed.events import merge_touching
from sed.formats.labels import read_labels

CLASS_MAP = Path(__file__).resolve().with_name("yamnet_urbansed.tsv")
METRICS = ("psds1", "psds2", "event_f1", "segment_f1", "tagging_f1")


def listen(table: Path, tracks: Path, relabel: bool = True) -> None:
    """Accept where the class fills half of the span. Else name the class that does, or reject."""
    picks = pd.read_csv(table, sep="\t", keep_default_na=False)
    for row in picks.itertuples():
        track = (tracks / row.filename).with_suffix(".txt")
        events = merge_touching(read_labels(track, recording=row.filename).events)
        inside = events[["onset", "offset"]].clip(row.onset, row.offset)
        shares = (inside["offset"] - inside["onset"]).groupby(events["event_label"]).sum()
        heard = shares[shares >= (row.offset - row.onset) / 2]
        if row.event_label in heard:
            answer = "accept", ""
        else:
            answer = ("relabel", heard.idxmax()) if relabel and len(heard) else ("reject", "")
        picks.loc[row.Index, ["verdict", "new_label"]] = answer
    picks.to_csv(table, sep="\t", index=False)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("work", type=Path, help="a new folder")
    parser.add_argument("--no_relabel", action="store_true", help="only accept and reject")
    options = parser.parse_args()
    train, test, work = options.corpus / "train", options.corpus.resolve() / "test", options.work

    def sed(*words: object) -> str:
        command = [sys.executable, "-m", "sed", *map(str, words)]
        return subprocess.check_output(command, cwd=work, text=True)

    shutil.copytree(train, work / "recordings", ignore=shutil.ignore_patterns("*.txt"))
    mapped = "--class_map", CLASS_MAP
    sed("detect", "--model", "yamnet", "recordings", "--out", "found.tsv")
    sed("review", "found.tsv", "recordings", *mapped, "--out", "round1.tsv")
    listen(work / "round1.tsv", train, not options.no_relabel)
    print(sed("review", "found.tsv", *mapped, "--judged", "round1.tsv"))
    print(sed("new", "mine", "--train", "recordings", "--labels", "round1.tsv"), flush=True)
    subprocess.run(["./run.sh", "--python", sys.executable], cwd=work / "mine/jitter", check=True)
    models = {"before": ("yamnet", *mapped), "after": ("mine/jitter/exp/small/model",)}
    for name, model in models.items():
        results = json.loads(sed("evaluate", "--model", *model, test, "--json"))
        for metric in METRICS:
            low, high = results["intervals"][metric]
            print(f"{name:<7}{metric:<11}{results[metric]:.3f} [{low:.3f}, {high:.3f}]")


if __name__ == "__main__":
    main()
