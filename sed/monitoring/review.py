"""From all of a model's detections to those that are worth a listener's time."""

import csv
import io
import logging
import math
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import pandas as pd

from sed.errors import UserError
from sed.events import COLUMNS, CONFIDENCE
from sed.formats.audio import AudioSource, probe_audio
from sed.formats.detections import Detected, Detection, as_raven
from sed.formats.labels import ReadOptions
from sed.formats.text import a_few, guarded, table_text
from sed.intervals import Intervals
from sed.labels.classes import named_classes, read_class_map
from sed.labels.loader import load_annotations
from sed.scoring.verdicts import (
    EDGES,
    band_counts,
    is_known,
    judge,
    stratified_precision,
    stratified_sample,
)

log = logging.getLogger(__name__)
LONGEST = 10.0  # Seconds of a detection, as played.
HEADER = [*COLUMNS, CONFIDENCE, "verdict", "new_label"]


def named_by_user(
    detections: pd.DataFrame, class_map: Path | None, only: list[str] | None, encoding: str | None
) -> tuple[pd.DataFrame, list[str]]:
    """The detections that the user wants, under the user's names, and all of those names."""
    classes = sorted(detections["event_label"].unique())
    if class_map:
        names = read_class_map(class_map, classes, encoding=encoding)
        if (detections := names.apply(detections)).empty:
            raise UserError(
                f"{class_map} maps none of the detected classes ({a_few(classes)}): put the "
                "model's names in its first column"
            )
        classes = sorted(names.classes)
        if silent := sorted(set(classes).difference(detections["event_label"].unique())):
            log.warning("warning: nothing was detected for %s", a_few(silent, 10))
    if only:
        detections = detections[detections["event_label"].isin(named_classes(only, classes))]
    return detections, classes


def read_verdicts(
    paths: Sequence[Path],
    options: ReadOptions,
    recordings: Mapping[str, Any],
    classes: Collection[str],
) -> pd.DataFrame:
    """`recordings` has each one's path, where that is known."""
    labels = load_annotations(paths, options, recordings, classes)
    for note in labels.notes:
        log.info("%s", note)
    if labels.verdicts.empty:
        raise UserError(f"{a_few(paths)} has no verdicts: name a table that the review page saved")
    return labels.verdicts


def with_verdicts(detections: pd.DataFrame, verdicts: pd.DataFrame) -> pd.DataFrame:
    """With the columns `right`, which is 1, 0 or NaN, and `disputed`."""
    ties = judge(detections, verdicts.assign(right=verdicts["right"].isna().astype(float)))
    judged = judge(detections, verdicts).assign(disputed=ties["right"] == 1)
    counted, given = judged["right"].count(), verdicts["right"].count()
    if counted < given:
        log.info(
            "%d of %d verdicts are not on these detections, and do not count",
            given - counted,
            given,
        )
    return judged


def corrected(detections: pd.DataFrame, verdicts: pd.DataFrame) -> pd.DataFrame:
    """Without the rejected and the disputed. A relabelled one changes its class, unless that
    class was detected there too."""
    judged = with_verdicts(detections.astype({"event_label": str}), verdicts)
    wrong, given = judged[judged["right"] == 0], verdicts[verdicts["new_label"] != ""]
    kept, spans = judged[(judged["right"] != 0) & ~judged["disputed"]], Intervals.of(wrong[COLUMNS])
    given = given[
        given["filename"].isin(spans.recordings) & given["event_label"].isin(spans.classes)
    ]
    this, that = spans.meet(Intervals.of(given[COLUMNS], spans.recordings, spans.classes).widened())
    moved = wrong.iloc[this].assign(event_label=given["new_label"].to_numpy()[that])
    moved = moved[~is_known(moved, kept.assign(right=1.0, new_label=""))].drop_duplicates(COLUMNS)
    return pd.concat([kept, moved], ignore_index=True)


def pick(detections: pd.DataFrame, count: int, seed: int) -> pd.DataFrame:
    """The disputed detections first, and then a stratified sample of the others."""
    ties, others = (detections[detections["disputed"] == is_tie] for is_tie in (True, False))
    first = stratified_sample(ties, count, seed) if len(ties) else ties
    rest = stratified_sample(others, count - len(first), seed) if len(others) else others
    return pd.concat([first, rest])[[*COLUMNS, CONFIDENCE]]


def check_length(source: AudioSource, onset: float) -> None:
    if onset >= (duration := probe_audio(source).duration):
        raise UserError(
            f"{source} has a detection at {onset:g} s, but lasts {duration:g} s: name the audio "
            "that `detect` listened to"
        )


def precision_rows(detections: pd.DataFrame) -> list[list[str]]:
    """Each class's precision, and the right and judged detections in each band of confidence."""
    classes, (_, judged, right) = band_counts(detections)
    bands = [f"{low:g}-{high:g}" for low, high in pairwise(EDGES)]
    bands = bands if detections[CONFIDENCE].notna().any() else []
    rows = [["Class", "Detections", "Precision", "95% interval", "Right", *bands]]
    for row in stratified_precision(detections).itertuples():
        at = classes.get_loc(row.Index)
        shares = [f"{k}/{n}" if n else "" for k, n in zip(right[at], judged[at], strict=True)]
        figures = f"{row.detections:,}", f"{row.precision:.2f}", f"{row.low:.2f} to {row.high:.2f}"
        rows.append([row.Index, *figures, f"{row.right}/{row.judged}", *shares[: len(bands)]])
    return rows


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
