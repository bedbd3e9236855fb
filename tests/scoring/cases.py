"""Seeded inputs full of awkward cases, and the ways to hand them to a command."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from sed.events import event_table
from sed.formats.scores import score_table_name, write_score_table
from sed.scoring import FrameScores, Reference

ROOT = Path(__file__).resolve().parents[2]
OFFICIAL_PYTHON = ROOT / "tools" / "official" / "bin" / "python"
needs_official = pytest.mark.skipif(
    not OFFICIAL_PYTHON.exists(), reason="`make -C tools official` builds the official scorers"
)


def random_case(seed, clips=8, classes=("a", "b", "c"), frames=40, levels=8, seconds=300.0):
    """Events and frames share a 0.1 s grid, so events touch and criteria are met exactly.

    Scores take few `levels`, so they tie. The first clip has no events. The clips are said to be
    long, so that a few false positives stay under PSDS's 100 an hour.
    """
    random = np.random.default_rng(seed)
    times = np.arange(frames + 1) / 10
    rows, scores = [], {}
    for clip in range(clips):
        name, active = f"{clip}.wav", np.zeros((frames, len(classes)))
        for column, label in enumerate(classes):
            count = 0 if clip == 0 else random.integers(clip == 1, 3)
            for _ in range(count):
                first = random.integers(frames - 2)
                stop = min(first + random.choice([2, 5, 10, 10, 20]), frames)
                rows.append((name, times[first], times[stop], label))
                active[first:stop, column] = 1
        slow = random.random((frames // 5, len(classes))).repeat(5, axis=0)
        values = 0.35 * active + 0.5 * slow + 0.15 * random.random(active.shape)
        scores[name] = FrameScores(times, np.round(values * levels) / levels)
    return Reference(event_table(rows), dict.fromkeys(scores, seconds), classes), scores


def write_case(folder, reference, events=None, scores=None, operating_points=()):
    """Write DCASE's files, and return the options that name them."""
    folder.mkdir(parents=True, exist_ok=True)
    quiet = sorted(set(reference.recordings) - set(reference.events["filename"]))
    tables = {
        "ref": pd.concat([reference.events, pd.DataFrame({"filename": quiet})]),
        "durations": pd.DataFrame(reference.durations.items(), columns=["filename", "duration"]),
        "events": events,
    }
    options = []
    for name, table in tables.items():
        if table is not None:
            table.to_csv(folder / f"{name}.tsv", sep="\t", index=False)
            options.append(f"--{name}={folder / name}.tsv")
    for name, table in (scores or {}).items():
        write_score_table(folder / "scores" / score_table_name(name), table, reference.classes)
    for number, table in enumerate(operating_points):
        (folder / "operating_points").mkdir(exist_ok=True)
        table.to_csv(folder / "operating_points" / f"{number}.tsv", sep="\t", index=False)
    given = {"scores": scores, "operating_points": operating_points}
    return options + [f"--{name}={folder / name}" for name in given if given[name]]
