"""Scores what stage 6 wrote for one test set."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sed import __version__
from sed.errors import UserError
from sed.events import CONFIDENCE, event_table
from sed.formats.datadir import DataFolder
from sed.formats.files import digest
from sed.formats.labels import read_labels
from sed.formats.scores import FrameScores, read_probabilities, read_score_folder
from sed.formats.text import a_few
from sed.reporting.experiment import RESULTS_VERSION, selection_notes
from sed.scoring import Reference, Settings
from sed.scoring.clips import add_recognition, add_tagging_head
from sed.scoring.evaluation import add_candidates, fill_scorecard, fill_tagging
from sed.scoring.inputs import tags_as_events
from sed.scoring.scorecard import Scorecard

DECODE_AGAIN = "`./run.sh --stage 6`"


@dataclass
class ScoredSet:
    """`segments` has the labelled ones, each with its `guess` and that guess's `confidence`."""

    name: str
    data: DataFolder
    decoded: Path
    reference: Reference
    card: Scorecard
    results: dict[str, Any]
    events: pd.DataFrame | None
    scores: dict[str, FrameScores] | None
    segments: pd.DataFrame | None


def labelled_segments(data: DataFolder) -> pd.DataFrame | None:
    if data.segments is None:
        return None
    labelled = data.segments[data.segments["event_label"] != ""]
    return labelled.reset_index(drop=True) if len(labelled) else None


def has_labels(data: DataFolder) -> bool:
    return any(labels is not None for labels in (data.events, data.tags, labelled_segments(data)))


def read_decoded_events(path: Path, reference: Reference) -> pd.DataFrame | None:
    if not path.exists():
        return None
    events = read_labels(path).events
    try:
        reference.encode(event_table() if events is None else events)
    except UserError as error:
        raise UserError(f"{path} does not fit the data folder: {DECODE_AGAIN} renews it") from error
    return events


def recognise(
    card: Scorecard, reference: Reference, segments: pd.DataFrame, table: Path
) -> pd.DataFrame:
    probabilities = read_probabilities(table, "segment", segments["segment"].tolist(), card.classes)
    spans = reference.encode(segments)
    add_recognition(card, spans.label, probabilities, spans.recording)
    guesses = np.array(card.classes)[probabilities.argmax(axis=1)]
    return segments.assign(guess=guesses, **{CONFIDENCE: probabilities.max(axis=1)})


def data_identity(data: DataFolder, reference: Reference) -> dict[str, str]:
    """Fingerprints by which `compare` knows that two runs met the same test."""
    tables = [table for table in (reference.events, data.segments) if table is not None]
    return {
        "recordings": digest(reference.recordings),
        "labels": digest([sorted(table.to_numpy().tolist()) for table in tables]),
    }


def score_set(
    name: str, data: DataFolder, decoded: Path, model: dict[str, Any], resamples: int
) -> ScoredSet:
    truth = tags_as_events(data.tags or {}) if data.events is None else data.events
    segments = labelled_segments(data)
    used = {*truth["event_label"], *(() if segments is None else segments["event_label"])}
    if unknown := sorted(used - set(model["classes"])):
        raise UserError(
            f"{data.path} has classes that the model lacks ({a_few(unknown)}): "
            "take them out of its labels, or train with them"
        )
    reference = Reference(truth, data.durations, model["classes"])
    card = Scorecard(len(reference.recordings), reference.classes, resamples)
    if data.missing:
        listed = card.protocol["listed_recordings"] = len(data.durations) + len(data.missing)
        card.notes.append(
            f"Covers {len(data.durations)} of {listed} recordings: the others' audio is missing."
        )
    card.notes += selection_notes(model["provenance"], name)

    events, scores = None, None
    if data.events is not None or data.tags is not None:
        events = read_decoded_events(decoded / "events.tsv", reference)
        if (decoded / "scores").is_dir():
            scores, _ = read_score_folder(decoded / "scores", reference.recordings, card.classes)
        if events is not None or scores is not None:
            fill = fill_tagging if data.events is None else fill_scorecard
            fill(card, reference, Settings(), events, scores)
        if (tags := decoded / "tags.tsv").exists():
            head = read_probabilities(tags, "filename", reference.recordings, card.classes)
            add_tagging_head(card, reference.spans.total() > 0, head)
    if data.events is not None:
        candidates = read_decoded_events(decoded / "candidates.tsv", reference)
        if candidates is not None:
            add_candidates(card, reference, candidates, data.unscored_classes)
    recognised = None
    if segments is not None and (decoded / "segments.tsv").exists():
        recognised = recognise(card, reference, segments, decoded / "segments.tsv")
    if not card.values:
        raise UserError(f"{decoded} has nothing that {name}'s labels can score: run {DECODE_AGAIN}")

    provenance = model["provenance"] | {
        "system": model["system"],
        "scored_by": __version__,
        "test_data": data_identity(data, reference),
    }
    results = card.results() | {"format_version": RESULTS_VERSION, "provenance": provenance}
    if "event_free" in provenance:
        results["event_free"] = provenance.pop("event_free")
    return ScoredSet(name, data, decoded, reference, card, results, events, scores, recognised)
