"""Scores a model's output for one test set, such as what stage 6 wrote."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sed import __version__
from sed.cache import digest
from sed.config import Decoding
from sed.errors import UserError
from sed.events import CONFIDENCE
from sed.formats.datadir import DataFolder
from sed.formats.scores import FrameScores, read_probabilities, read_score_folder
from sed.formats.text import a_few
from sed.labels.detections import read_detections
from sed.preparation.sets import join
from sed.reporting.experiment import RESULTS_VERSION, selection_notes
from sed.scoring import Collar, Reference, Settings, threshold_curves
from sed.scoring.curves import beside_expected
from sed.scoring.evaluation import (
    add_candidates,
    add_recognition,
    add_tagging_head,
    fill_scorecard,
    fill_tagging,
)
from sed.scoring.inputs import reference_of, tags_as_events
from sed.scoring.scorecard import Scorecard

DECODE_AGAIN = "`./run.sh --stage 6`"


@dataclass
class Predictions:
    """`tags` has a row for each scored recording, and `segments` for each labelled segment."""

    events: pd.DataFrame | None = None
    scores: dict[str, FrameScores] | None = None
    candidates: pd.DataFrame | None = None
    tags: np.ndarray | None = None
    segments: np.ndarray | None = None


@dataclass
class ScoredSet:
    """`segments` has the labelled ones, each with its `guess` and that guess's `confidence`."""

    name: str
    data: DataFolder
    reference: Reference
    card: Scorecard
    results: dict[str, Any]
    events: pd.DataFrame | None
    scores: dict[str, FrameScores] | None
    segments: pd.DataFrame | None

    @property
    def collar(self) -> Collar:
        return Collar(**self.results["protocol"].get("collar", {}))

    @cached_property
    def curves(self) -> pd.DataFrame | None:
        if self.scores is None or self.data.events is None:
            return None
        return threshold_curves(self.reference, self.scores)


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
    events = read_detections(path, classes=reference.classes)
    events = events.astype({"filename": str, "event_label": str})
    try:
        reference.encode(events)
    except UserError as error:
        raise UserError(f"{path} does not fit the data folder: {DECODE_AGAIN} renews it") from error
    return events.drop(columns=CONFIDENCE) if events[CONFIDENCE].isna().any() else events


def recognise(
    card: Scorecard,
    data: DataFolder,
    reference: Reference,
    probabilities: np.ndarray,
    normal: int | None,
) -> pd.DataFrame:
    """A segment counts wherever it lies, and is resampled with its recording's first piece."""
    segments = labelled_segments(data)
    assert segments is not None
    recording = pd.Index(reference.recordings).get_indexer(segments["filename"])
    known = recording >= 0
    segments, probabilities = segments[known].reset_index(drop=True), probabilities[known]
    labels = pd.Index(card.classes).get_indexer(segments["event_label"])
    add_recognition(
        card, labels, probabilities, reference.source.searchsorted(recording[known]), normal
    )
    guesses = np.array(card.classes)[probabilities.argmax(axis=1)]
    return segments.assign(guess=guesses, **{CONFIDENCE: probabilities.max(axis=1)})


def data_identity(data: DataFolder, reference: Reference) -> dict[str, str]:
    """Fingerprints by which `compare` knows that two runs met the same test."""
    tables = reference.events, data.segments, data.annotated
    return {
        "recordings": digest(reference.recordings),
        "labels": digest([sorted(one.to_numpy().tolist()) for one in tables if one is not None]),
    }


def read_decoded(decoded: Path, data: DataFolder, reference: Reference) -> Predictions:
    found, names, classes = Predictions(), reference.recordings, reference.classes
    if data.kind != "unlabelled":
        found.events = read_decoded_events(decoded / "events.tsv", reference)
        if (decoded / "scores").is_dir():
            found.scores, _ = read_score_folder(decoded / "scores", names, classes)
        if (table := decoded / "tags.tsv").exists():
            found.tags = read_probabilities(table, "filename", names, classes)
    if data.kind == "strong":
        found.candidates = read_decoded_events(decoded / "candidates.tsv", reference)
    segments = labelled_segments(data)
    if segments is not None and (table := decoded / "segments.tsv").exists():
        found.segments = read_probabilities(table, "segment", list(segments["segment"]), classes)
    return found


def read_folds(parts: Mapping[Path, DataFolder], reference: Reference) -> Predictions:
    """What each fold decoded, as the output for the joined set of `reference`."""
    references = [reference_of(data, reference.classes) for data in parts.values()]
    found = [read_decoded(*part, own) for part, own in zip(parts.items(), references, strict=True)]
    order = pd.Index([n for own in references for n in own.recordings]).get_indexer(
        reference.recordings
    )
    tables = partial(pd.concat, ignore_index=True)
    joins: dict[str, Callable[[list[Any]], Any]] = {
        "events": tables,
        "candidates": tables,
        "scores": lambda some: {name: one[name] for one in some for name in one},
        "tags": lambda some: np.concatenate(some)[order],
        "segments": np.concatenate,
    }
    fields = {name: [getattr(one, name) for one in found] for name in joins}
    return Predictions(**{n: joins[n](own) for n, own in fields.items() if own[0] is not None})


def score_decoded(
    name: str, parts: Mapping[Path, DataFolder], model: dict[str, Any], resamples: int
) -> ScoredSet:
    """`parts` maps the folder that stage 6 wrote to its data, for each fold if there are any."""
    decoded, data = next(iter(parts)), reduce(join, parts.values())
    truth = tags_as_events(data.tags or {}) if data.events is None else data.events
    segments = labelled_segments(data)
    used = {*truth["event_label"], *(() if segments is None else segments["event_label"])}
    if unknown := sorted(used - set(model["classes"])):
        raise UserError(
            f"{data.path} has classes that the model lacks ({a_few(unknown)}): "
            "take them out of its labels, or train with them"
        )
    reference = reference_of(data, model["classes"])
    found = (
        read_folds(parts, reference) if len(parts) > 1 else read_decoded(decoded, data, reference)
    )
    if all(part is None for part in vars(found).values()):
        raise UserError(f"{decoded} has nothing that {name}'s labels can score: run {DECODE_AGAIN}")
    notes = selection_notes(model["provenance"], name)
    return score_set(name, data, reference, found, model, resamples, notes)


def score_set(
    name: str,
    data: DataFolder,
    reference: Reference,
    found: Predictions,
    model: dict[str, Any],
    resamples: int,
    notes: Sequence[str],
) -> ScoredSet:
    card = Scorecard.of(reference, resamples)
    decoding = Decoding.of(model["decoding"])
    if data.missing:
        listed = card.protocol["listed_recordings"] = len(data.durations) + len(data.missing)
        card.notes.append(
            f"Covers {len(data.durations)} of {listed} recordings: the others' audio is missing."
        )
    card.notes += notes
    if found.events is not None or found.scores is not None:
        fill = fill_tagging if data.events is None else fill_scorecard
        fill(card, reference, Settings(Collar(decoding.collar)), found.events, found.scores)
    if found.tags is not None:
        add_tagging_head(card, reference, found.tags)
    if found.candidates is not None:
        add_candidates(card, reference, found.candidates, data.unscored_classes)
    segments = None
    if found.segments is not None:
        segments = recognise(
            card, data, reference, found.segments, decoding.normal_in(card.classes)
        )

    provenance = model["provenance"] | {
        "system": model["system"],
        "scored_by": __version__,
        "test_data": data_identity(data, reference),
    }
    card.protocol["thresholds"] = {c: r["threshold"] for c, r in model["postprocessing"].items()}
    results = card.results() | {"format_version": RESULTS_VERSION, "provenance": provenance}
    if (
        data.events is not None
        and "false_alarms_per_hour" in card.per_class
        and not len(reference.spans)
    ):
        results = _only_false_alarms(results, card)
    results |= {key: own for key, own in model.get("robustness", {}).get(name, {}).items() if own}
    scored = ScoredSet(name, data, reference, card, results, found.events, found.scores, segments)
    if provenance.get("thresholds") and scored.curves is not None:
        results["thresholds"] = beside_expected(provenance["thresholds"], reference, scored.curves)
    return scored


def _only_false_alarms(results: dict[str, Any], card: Scorecard) -> dict[str, Any]:
    """Without a true event, no score is defined."""
    counts = "events", "detections", "false_alarms_per_hour"
    per_class = {
        label: {name: own[name] for name in counts if name in own}
        for label, own in results["per_class"].items()
    }
    rest = {name: value for name, value in results.items() if name not in card.values}
    return (
        {"false_alarms_per_hour": float(np.nansum(card.per_class["false_alarms_per_hour"]))}
        | rest
        | {"per_class": per_class, "intervals": {}, "trivial": {}, "too_small": {}}
        | {"notes": [*card.notes, "There is no true event, so only false alarms can be counted."]}
    )
