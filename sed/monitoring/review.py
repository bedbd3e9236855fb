"""From all of a model's detections to those that are worth a listener's time."""

import csv
import io
import logging
import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path

import pandas as pd

from sed.errors import UserError
from sed.events import COLUMNS, CONFIDENCE
from sed.formats.audio import AudioSource, name_recordings, printable, probe_audio
from sed.formats.class_map import named_classes, read_class_map
from sed.formats.detections import Detected, Detection, as_raven
from sed.formats.labels import ReadOptions
from sed.formats.labels.names import has_audio_suffix
from sed.formats.text import a_few, guarded, table_text
from sed.labels.loader import load_annotations
from sed.labels.matching import match_recordings
from sed.scoring.verdicts import (
    EDGES,
    band_counts,
    excerpts,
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
    paths: Sequence[Path], options: ReadOptions, detections: pd.DataFrame
) -> pd.DataFrame:
    names, classes = (
        dict.fromkeys(detections[one].unique()) for one in ("filename", "event_label")
    )
    labels = load_annotations(paths, options, names, classes)
    for note in labels.notes:
        log.info("%s", note)
    if labels.verdicts.empty:
        raise UserError(f"{a_few(paths)} has no verdicts: name a table that the review page saved")
    return labels.verdicts


def unsettled(detections: pd.DataFrame, verdicts: pd.DataFrame, slow: int) -> pd.DataFrame:
    """With the column `right`, and without those that verdicts on other spans have settled."""
    detections = judge(detections, verdicts)
    known = is_known(excerpts(detections, LONGEST / slow), verdicts)
    return detections[detections["right"].notna() | ~known]


def audio_of(detections: pd.DataFrame, inputs: Sequence[Path]) -> dict[str, tuple[str, Path]]:
    """For each name that has audio: the name for the verdicts, and the file."""
    for path in inputs:
        if not path.exists():
            raise UserError(f"{path}: no such file or folder")
    files = {printable(name): path for name, path in name_recordings(inputs).items()}
    names = list(detections["filename"].unique())
    meant = match_recordings(names, files)
    if missing := [name for name in names if name not in meant]:
        fault = f"{a_few(inputs)} has no audio for {a_few(missing)}"
        if not meant:
            raise UserError(f"{fault}: name the inputs that `detect` was given")
        log.warning("warning: %s: %d recordings are left out", fault, len(missing))
    # An Audacity track gives only a stem, which a spreadsheet may take for a number.
    return {
        name: (name if has_audio_suffix(name) else file, files[file])
        for name, file in meant.items()
    }


def pick(
    detections: pd.DataFrame,
    audio: Mapping[str, tuple[str, Path]],
    count: int,
    seed: int,
) -> tuple[pd.DataFrame, dict[str, Path]]:
    """The picks, and their recordings' files."""
    sample = stratified_sample(detections[detections["filename"].isin(list(audio))], count, seed)
    named = [audio[name] for name in sample["filename"]]
    picks = sample[[*COLUMNS, CONFIDENCE]]
    return picks.assign(filename=[name for name, _ in named]), dict(named)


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
