"""Which detections a listener's verdicts are about."""

import numpy as np
import pandas as pd

from sed.events import event_table
from sed.formats.labels import Labels
from sed.formats.labels.names import match_names
from sed.scoring.spans import Spans, overlaps

ROUNDING = 0.02  # Seconds, by which Raven or a spreadsheet may move a time.


def verdict_table(labels: Labels) -> pd.DataFrame:
    """The judged spans, each with the `file` that has it.

    `right` is 1, 0, or NaN for a class that was given and not detected.
    """
    kinds = (labels.accepted, 1.0), (labels.rejected, 0.0), (labels.relabelled, np.nan)
    tables = [
        event_table(one[:4] for one in spans).assign(
            right=right, file=[one.place.rpartition(", ")[0] for one in spans]
        )
        for spans, right in kinds
    ]
    return pd.concat(tables, ignore_index=True)


def excerpts(detections: pd.DataFrame, longest: float) -> pd.DataFrame:
    """Longer detections cut to their middle, as a verdict holds only for what was heard."""
    spare = ((detections["offset"] - detections["onset"] - longest) / 2).clip(lower=0)
    return detections.assign(
        onset=(detections["onset"] + spare).round(6), offset=(detections["offset"] - spare).round(6)
    )


def judge(detections: pd.DataFrame, verdicts: pd.DataFrame) -> pd.DataFrame:
    """The detections with a column `right`: NaN, or the last verdict on it or on its excerpt.

    A file whose spans are mostly other ones is about another model's detections. Counting those
    that coincide would judge this model only where the two agree, and where it may have trained.
    """
    verdicts = verdicts.dropna(subset="right")
    found, said = _encoded(detections, verdicts)
    this, that, _ = overlaps(found, said)
    before, after = said.onset[that] - found.onset[this], found.offset[this] - said.offset[that]
    same = (np.abs(before - after) < 2 * ROUNDING) & (before > -ROUNDING)
    matched = pd.Series(np.isin(np.arange(len(said)), that[same]))
    comparable = (said.recording > 0) & (said.label > 0)
    share = matched.where(comparable).astype(float).groupby(verdicts["file"].to_numpy())
    same &= share.transform("mean").to_numpy()[that] > 0.5
    last = np.full(len(found), -1)
    np.maximum.at(last, this[same], that[same])
    return detections.assign(right=np.append(verdicts["right"].to_numpy(float), np.nan)[last])


def is_known(detections: pd.DataFrame, verdicts: pd.DataFrame) -> np.ndarray:
    """Whether verdicts on its class, whichever model's they were, cover most of each detection."""
    found, said = _encoded(detections, verdicts)
    this, _, shared = overlaps(found, said.merged())
    return np.bincount(this, shared, len(found)) > found.length / 2


def _encoded(detections: pd.DataFrame, verdicts: pd.DataFrame) -> tuple[Spans, Spans]:
    """Verdicts on other recordings or classes get numbers that no detection has."""
    (recording, names), (label, classes) = (
        pd.factorize(detections[column]) for column in ("filename", "event_label")
    )
    names, classes = pd.Index(list(names)), pd.Index(list(classes))
    # File by file, since a page gives a recording's name, and Raven its whole path.
    known = dict.fromkeys(names)
    spelt = {
        file: match_names(own.unique(), known) for file, own in verdicts.groupby("file")["filename"]
    }
    meant = [spelt[file].get(name) for file, name in verdicts[["file", "filename"]].to_numpy()]
    numbers = names.get_indexer(meant), classes.get_indexer(verdicts["event_label"])

    def spans(table: pd.DataFrame, recording: np.ndarray, label: np.ndarray) -> Spans:
        onset, offset = table["onset"].to_numpy(float), table["offset"].to_numpy(float)
        offset = np.maximum(offset, onset + ROUNDING / 2)  # A point overlaps nothing.
        return Spans(recording + 1, label + 1, onset, offset, (len(names) + 1, len(classes) + 1))

    return spans(detections, recording, label), spans(verdicts, *numbers)
