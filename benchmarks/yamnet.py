"""YAMNet with no training: its F-scores on URBAN-SED, and what it reports where nothing happens."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import soundfile

import sed
from sed.formats.labels import join_labels, read_labels
from sed.scoring.evaluation import evaluate
from sed.scoring.reference import Reference

TABLE = Path(__file__).with_name("yamnet_urbansed.tsv")
RATE = 16000


def reference_of(corpus: Path, split: str) -> Reference:
    tracks = sorted((corpus / "annotations" / split).glob("[!.]*.txt"))
    labels = join_labels([read_labels(track, recording=f"{track.stem}.wav") for track in tracks])
    seconds = {n: soundfile.info(corpus / "audio" / split / n).duration for n in labels.recordings}
    return Reference(labels.events, seconds, sorted(set(labels.events["event_label"])))


def backgrounds() -> dict[str, np.ndarray]:
    """A minute each of white, pink and brown noise, at RMS levels from loud to nearly silent."""
    spectrum = np.fft.rfft(np.random.default_rng(0).standard_normal(60 * RATE))
    hertz = np.fft.rfftfreq(60 * RATE, 1 / RATE).clip(min=20)
    found = {}
    for slope, colour in enumerate(("white", "pink", "brown")):
        noise = np.fft.irfft(spectrum / hertz ** (slope / 2))
        found |= {
            f"{colour} {dB} dB": noise / noise.std() * 10 ** (dB / 20) for dB in (-20, -50, -80)
        }
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the folder with audio/ and annotations/")
    parser.add_argument("--split", default="test", choices=("train", "validate", "test"))
    parser.add_argument("--threshold", type=float, help="(default: the model's)")
    options = parser.parse_args()
    table = pd.read_csv(TABLE, sep="\t", index_col="yamnet")["urbansed"]
    detector = sed.load("yamnet")
    events = detector.detect(options.corpus / "audio" / options.split, threshold=options.threshold)
    mapped = events.assign(
        filename=[Path(name).name for name in events["filename"]],
        event_label=events["event_label"].map(table),
    ).dropna()
    results = evaluate(reference_of(options.corpus, options.split), mapped)
    print(f"{options.split}: segment F1 {results['segment_f1']:.3f}")
    for name, samples in backgrounds().items():
        found = detector.detect(samples, RATE, options.threshold)
        seconds = (found["offset"] - found["onset"]).groupby(found["event_label"]).sum()
        among_ten = seconds[seconds.index.isin(table.index)].sum()
        longest = ", ".join(f"{label} {s:.0f} s" for label, s in seconds.nlargest(4).items())
        print(f"{name}: {len(found)} events; {among_ten:.1f} s in the table's classes; {longest}")


if __name__ == "__main__":
    main()
