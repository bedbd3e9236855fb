"""Detectors from isolated sounds, by `new --sounds` and jitter/run.sh with no option, in the field.

With --sounds, it counts false alarms in each --field folder, which must lack those sounds. With
--nips4b, it cuts the loudest call of each --birds class out of five recordings, and seeks it there.
"""

import argparse
import json
import runpy
from pathlib import Path

import numpy as np
import soundfile
from real_corpora import SED, call, recipe, timed
from workbench import EGS

import sed
from sed.formats.audio import find_audio, probe_audio

MARGIN = 0.05  # Seconds on either side of a cut-out's call.


def trained(sounds: Path, home: Path) -> Path:
    def train() -> None:
        if not home.exists():
            call(*SED, "new", home, "--sounds", sounds)
        recipe(home / "jitter/run.sh")

    print(f"{home.name}: {timed(train)['cpu_seconds'] / 60:.1f} CPU minutes")
    return home / "jitter/exp/small"


def false_alarms(exp: Path, recordings: list[Path]) -> str:
    hours = sum(probe_audio(path).duration for path in recordings) / 3600
    count = len(sed.load(exp / "model").detect(recordings))
    return f"{count / hours:.0f} false alarms an hour, in {60 * hours:.0f} minutes"


def cut_outs(corpus: Path, label: str, home: Path) -> None:
    train = runpy.run_path(str(EGS / "nips4b/local/prepare.py"))["read_corpus"](corpus).sets[
        "train"
    ]
    own = train.events[train.events["event_label"] == label]
    (folder := home / "sounds" / label).mkdir(parents=True, exist_ok=True)
    calls = []
    for name in own["filename"].drop_duplicates().sample(5, random_state=0):
        samples, rate = soundfile.read(train.audio[name])
        spans = own[own["filename"] == name][["onset", "offset"]].to_numpy()
        cuts = [
            samples[max(0, int((a - MARGIN) * rate)) : int((b + MARGIN) * rate)] for a, b in spans
        ]
        loudest = np.argmax([np.diff(cut).std() for cut in cuts])  # The difference has no rumble.
        soundfile.write(folder / name, cuts[loudest], rate)
        calls.append((train.audio[name], *spans[loudest]))
    detector, found = sed.load((exp := trained(folder.parent, home / label)) / "model"), 0
    for path, onset, offset in calls:
        events = detector.detect(path)
        found += ((events["onset"] < offset) & (events["offset"] > onset)).any()
    heard = set(train.events["filename"][train.events["event_label"].str[:6] == label[:6]])
    others = [path for name, path in train.audio.items() if name not in heard]
    print(f"{found} of {len(calls)} found; without the species, {false_alarms(exp, others)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a folder for the experiments")
    parser.add_argument("--sounds", type=Path, metavar="DIR")
    parser.add_argument("--field", type=Path, nargs="+", default=[], metavar="DIR")
    parser.add_argument("--nips4b", type=Path, metavar="DIR", help="such as egs/nips4b/downloads")
    parser.add_argument("--birds", nargs="+", default=[], metavar="CLASS")
    options = parser.parse_args()
    if options.sounds:
        exp = trained(options.sounds, options.out.resolve() / "sounds")
        results = json.loads((exp / "results.json").read_text())["test"]
        print(f"event F1 {results['event_f1']:.3f};", results["degraded"], results["other_sounds"])
        for folder in options.field:
            print(f"{folder}: {false_alarms(exp, find_audio(folder))}", flush=True)
    for label in options.birds:
        cut_outs(options.nips4b, label, options.out.resolve() / f"cut_outs_{label}")


if __name__ == "__main__":
    main()
