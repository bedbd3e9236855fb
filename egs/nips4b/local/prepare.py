"""NIPS4Bplus: the NIPS4B 2013 training recordings, each with a table of start, length and class."""

import csv
import math
from pathlib import Path

import pandas as pd

from sed.errors import UserError
from sed.events import event_table
from sed.preparation.corpus import Corpus, Subset, locate

RECORDINGS = 687
# The test set of Morfi and Stowell (2018).
LEFT_OUT = {502, 515, 541, 545, 553, 568, 576, 588, 592, 600, 615, 650, 651, 666}
TEST = set(range(500, RECORDINGS + 1)) - LEFT_OUT
UNKNOWN = "Unknown"  # It may be any class, so it is neither an event nor an absence.
HUMAN = "Human"  # It is none of the 87 classes.


def read_events(table: Path, name: str) -> list[tuple[str, float, float, str]]:
    rows = filter(any, csv.reader(table.read_text("utf-8-sig").splitlines()))
    try:
        return [
            (name, float(start), round(float(start) + float(length), 9), label.strip())
            for start, length, label in rows
        ]
    except ValueError as error:
        raise UserError(f"{table} is damaged ({error}): unpack the archive again") from error


def known_ranges(names: list[str], events: pd.DataFrame, unknown: pd.DataFrame) -> pd.DataFrame:
    """All but the unknown spans. An event that reaches into one is still known to be there."""
    rows = []
    for name in names:
        start = 0.0
        for span in unknown[unknown["filename"] == name].sort_values("onset").itertuples():
            if start < span.onset:
                rows.append((name, start, span.onset, ""))
            start = max(start, span.offset)
        rows.append((name, start, math.inf, ""))
    return pd.concat([event_table(rows), events[events["filename"].isin(unknown["filename"])]])


def labelled_set(tables: dict[Path, Path], hold_out: dict[str, float]) -> Subset:
    audio = {path.name: path for path in tables}
    rows = event_table(row for path in tables for row in read_events(tables[path], path.name))
    events = rows[~rows["event_label"].isin([UNKNOWN, HUMAN])]
    known = known_ranges(list(audio), events, rows[rows["event_label"] == UNKNOWN])
    return Subset(audio, events, hold_out=hold_out, annotated=known)


def read_corpus(folder: Path) -> Corpus:
    recordings = locate(folder, "NIPS4B_BIRD_CHALLENGE_TRAIN_TEST_WAV")
    labels = locate(folder, "temporal_annotations_nips4b")
    train, test, unlabelled = {}, {}, sorted(recordings.glob("test/[!.]*.wav"))
    for number in range(1, RECORDINGS + 1):
        path = recordings / f"train/nips4b_birds_trainfile{number:03}.wav"
        table = labels / f"annotation_train{number:03}.csv"
        if table.is_file() and table.stat().st_size:  # A lone line break means no events.
            (test if number in TEST else train)[path] = table
        else:
            unlabelled.append(path)
    sets = {
        "train": labelled_set(train, {"dev": 0.1}),
        "train_unlabelled": Subset({path.name: path for path in unlabelled}),
        "test": labelled_set(test, {}),
    }
    return Corpus(sets, merge=False)
