"""Picked detections with empty columns for verdicts, for a spreadsheet or for Raven."""

import csv
import io
import math
from collections.abc import Mapping

import pandas as pd

from sed.events import COLUMNS, CONFIDENCE
from sed.formats.audio import AudioSource, probe_audio
from sed.formats.detections import Detected, Detection, as_raven
from sed.formats.text import guarded, table_text

HEADER = [*COLUMNS, CONFIDENCE, "verdict", "new_label"]


def review_rows(picks: pd.DataFrame) -> list[tuple[object, ...]]:
    """The cells before the verdict, in which a spreadsheet finds no formula."""
    rows = picks[[*COLUMNS, CONFIDENCE]].itertuples(index=False)
    return [
        (guarded(name), onset, offset, guarded(label), "" if math.isnan(score) else score)
        for name, onset, offset, label, score in rows
    ]


def review_table(picks: pd.DataFrame) -> str:
    return table_text([HEADER, *((*row, "", "") for row in review_rows(picks))])


def raven_table(picks: pd.DataFrame, audio: Mapping[str, AudioSource]) -> str:
    recordings = []
    for name, own in picks.fillna({CONFIDENCE: 1.0}).sort_values("onset").groupby("filename"):
        source, info = audio[name], probe_audio(audio[name])
        events = [Detection(*row) for row in own[list(Detection._fields)].itertuples(index=False)]
        recordings.append(
            Detected(name, source.path, info.duration, info.sample_rate / 2, events, source.channel)
        )
    header, *rows = csv.reader(io.StringIO(as_raven(recordings)), delimiter="\t")
    return table_text([[*header, "Verdict", "New Label"], *([*row, "", ""] for row in rows)])
