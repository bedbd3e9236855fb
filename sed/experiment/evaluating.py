"""A finished model, unchanged, on a folder of labelled audio."""

import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from sed.errors import UserError
from sed.events import event_table
from sed.experiment.leakage import DataHistory
from sed.formats.audio import AudioSource, find_audio, printable
from sed.formats.datadir import DataFolder, read_data_folder
from sed.formats.text import a_few
from sed.intervals import EVERY_CLASS
from sed.labels.classes import ClassMap, read_class_map
from sed.preparation.build import listed_sets
from sed.preparation.checking import labelled_only_early, overrun_warnings
from sed.preparation.corpus import is_training
from sed.preparation.own.recordings import read_recordings
from sed.preparation.own.sources import Sources
from sed.progress import progress
from sed.reporting.scored_set import Predictions, ScoredSet, score_set
from sed.runtime.detector import Detector, whole
from sed.scoring.curves import expected_figures
from sed.scoring.inputs import reference_of
from sed.scoring.verdicts import judge, stratified_precision, threshold_for_precision

log = logging.getLogger(__name__)
SET_NAME = "test"  # As a recipe's, so that `compare` sets the two side by side.


@dataclass(frozen=True)
class LabelledAudio:
    """`files` are all of the folder's recordings, those without labels or verdicts too."""

    data: DataFolder
    verdicts: pd.DataFrame | None = None
    files: Sequence[Path] = ()
    channel: int | None = None
    notes: Sequence[str] = ()


def read_labelled_audio(sources: Sources, model_classes: Sequence[str]) -> LabelledAudio:
    """The one folder in `sources.train`, as `new` reads it, or else as the data folder it is."""
    (folder,) = sources.train
    if (folder / "wav.scp").is_file() and not sources.labels:
        if (data := read_data_folder(folder)).kind == "unlabelled":
            raise UserError(f"{folder} has no events.tsv or tags.tsv to score against")
        if sources.channel:
            audio = {n: replace(one, channel=sources.channel) for n, one in data.audio.items()}
            data = replace(data, audio=audio)
        return LabelledAudio(data)
    corpus = read_recordings(sources)
    name = "train" if "train" in corpus.sets else "train_weak"
    if name == "train" and "train_weak" in corpus.sets:
        log.warning("Left out %d clips that have only tags", len(corpus.sets["train_weak"].audio))
    # A class that was only ever rejected counts too, and so does audio without any event.
    subset = corpus.sets[name]
    tables = (one for one in (subset.events, subset.annotated, corpus.verdicts) if one is not None)
    named = (table["event_label"].unique() for table in tables)
    classes = set().union(*named, *(subset.tags or {}).values()) - {EVERY_CLASS}
    only = replace(corpus, sets={SET_NAME: subset}, classes=sorted(classes) or model_classes)
    sets = listed_sets(only, folder, os.cpu_count() or 1)
    question = None if sources.listened else labelled_only_early(only, sets)
    for warning in filter(None, [*overrun_warnings(only, sets), question]):
        log.warning("warning: %s", warning)
    data = replace(sets[SET_NAME], path=folder, classes=tuple(sorted(classes)))
    if not classes:
        data = replace(data, events=event_table(), tags=None)
    files = find_audio(folder)
    notes = _preparation_notes(subset.events, data, files)
    return LabelledAudio(data, corpus.verdicts, files, sources.channel, notes)


def _preparation_notes(
    events: pd.DataFrame | None, data: DataFolder, files: Sequence[Path]
) -> list[str]:
    """Where the set that is scored differs from the `events` and `files` that the user gave."""
    notes, scored = [], {source.path for source in data.audio.values()}
    if others := [printable(file.name) for file in files if file not in scored]:
        notes.append(
            f"{len(others)} of the folder's {len(files)} recordings have no labels that can be "
            f"scored, and are left out ({a_few(others)})."
        )
    if events is not None and data.events is not None:
        joined = events["filename"].isin(list(data.audio)).sum() - len(data.events)
        if joined > 0:
            notes.append(f"{joined} labelled events were merged with others of their class.")
    return notes


def familiarity_notes(history: DataHistory, audio: Mapping[str, AudioSource]) -> list[str]:
    met = history.recognised(audio)
    trained = set().union(*(own for name, own in met.items() if is_training(name)))
    uses = {"trained": trained, "selected or tuned": set().union(*met.values()) - trained}
    return [
        f"The model was {use} on {len(own)} of these {len(audio)} recordings "
        f"({a_few(sorted(own))}), so the figures are optimistic."
        for use, own in uses.items()
        if own
    ]


def match_classes(
    classes: Sequence[str],
    data: DataFolder,
    table: Path | None,
    encoding: str | None,
    trained: bool,
) -> ClassMap:
    """Without a table, a `trained` model is scored on all of its `classes`, as in stage 7."""
    names = read_class_map(table, classes, data.classes, encoding, complete=True)
    wanted = set(names.labels.values())
    if wanted and wanted.isdisjoint(names.detected.values()):
        mend = "put those in the second column of" if table else "map its classes to them with"
        raise UserError(
            f"the model has none of the labels' classes ({a_few(data.classes, 5)}): {mend} "
            "--class_map FILE (`detect --list_classes` shows the model's)"
        )
    if table or trained or not wanted:
        return names
    return replace(
        names, detected={c: name for c, name in names.detected.items() if name in wanted}
    )


def evaluate_model(
    detector: Detector,
    model: dict[str, Any],
    history: DataHistory,
    labelled: LabelledAudio,
    names: ClassMap,
    resamples: int,
    targets: tuple[float | None, float | None],
) -> ScoredSet:
    """`model` is the detector's card as JSON. `targets` are a precision and a false-alarm rate."""
    rules, notes = detector.rules(), list(labelled.notes)
    data = _renamed(labelled.data, names, rules.classes)
    if lacking := [label for label, name in names.labels.items() if name not in rules.classes]:
        notes.append(
            f"The model has nothing for {len(lacking)} of the labels' classes "
            f"({a_few(lacking, 10)}), which are left out; --class_map can name its own for them."
        )
    reference = reference_of(data)
    audio = {name: data.audio[name] for name in reference.recordings}
    notes += familiarity_notes(history, audio)
    seconds = sum(data.durations[name] for name in audio)
    with progress(None, "Detecting", total=round(seconds), unit="s", unit_scale=True) as bar:
        pieces = whole(detector.outputs(audio, on_progress=lambda _, more: bar.update(more)))
        done = {piece.name: piece.outputs for piece in pieces}
    outputs = {name: done[name] for name in audio}
    heard = rules.apply(outputs, detector.frame_seconds, data.durations)
    tags = rules.pooled(np.stack([one.tags for one in outputs.values()]))
    found = Predictions(heard.events, heard.scores, tags=tags)
    if data.events is not None:
        found.candidates = heard.candidates
    scored = score_set(SET_NAME, data, reference, found, model, resamples, notes)
    scored.results["protocol"]["thresholds"] = rules.class_thresholds
    present, chosen = dict(zip(rules.classes, rules.pooled(rules.thresholds), strict=True)), {}
    if labelled.verdicts is not None:
        more, seconds_more = _other_detections(detector, labelled, audio)
        verdicts = labelled.verdicts.replace({"event_label": names.labels})
        judged = _add_precision(scored, pd.concat([heard.events, more]), verdicts)
        if targets[0]:
            reviewed = {label: present.pop(label) for label in scored.results.get("reviewed", ())}
            chosen = _from_verdicts(judged, reviewed, targets[0], (seconds + seconds_more) / 3600)
    if any(targets):
        chosen |= expected_figures(reference, heard.scores, present, *targets)
        scored.results["thresholds"] = chosen
    return scored


def _other_detections(
    detector: Detector, labelled: LabelledAudio, scored: Mapping[str, AudioSource]
) -> tuple[pd.DataFrame, float]:
    """Those in the recordings without verdicts, and the seconds of those."""
    if others := sorted(set(labelled.files) - {source.path for source in scored.values()}):
        log.info("Counting the detections in the %d recordings without verdicts", len(others))
    audio = {str(path): AudioSource(path, channel=labelled.channel) for path in others}
    rules = detector.rules()
    found = list(detector.events(detector.outputs(audio, log.warning), rules))
    events = rules.table({name: own for name, own, _ in found}, detector.frame_seconds)
    return events, sum(info.duration for *_, info in found)


def _from_verdicts(
    judged: pd.DataFrame, present: Mapping[str, float], target: float, hours: float
) -> dict[str, dict[str, Any]]:
    """As `expected_figures`, for the classes of `present`."""
    chosen, purpose = {}, {"figure": "precision", "target": target, "hours": round(hours, 4)}
    for label, threshold in present.items():
        own = judged[judged["event_label"] == label]
        if figures := threshold_for_precision(own, threshold, target):
            chosen[label] = purpose | figures
    if unreached := [label for label in present if label not in chosen]:
        log.warning(
            "The threshold stays as it is for %s: too few verdicts show that precision above any",
            a_few(unreached),
        )
    return chosen


def _renamed(data: DataFolder, names: ClassMap, classes: Sequence[str]) -> DataFolder:
    """With only those of its classes that are among `classes`, under the user's names."""
    kept = {label: name for label, name in names.labels.items() if name in classes}
    events, tags, ranges = data.events, data.tags, data.annotated
    if ranges is not None:  # A range may be of every class.
        ranges = ranges.assign(event_label=ranges["event_label"].replace(kept))
    return replace(
        data,
        classes=tuple(classes),
        events=None if events is None else replace(names, labels=kept).apply_to_labels(events),
        tags=tags and {n: tuple({kept[t]: 0 for t in own if t in kept}) for n, own in tags.items()},
        annotated=ranges,
    )


def _add_precision(
    scored: ScoredSet, detections: pd.DataFrame, verdicts: pd.DataFrame
) -> pd.DataFrame:
    """The verdicts are on a stratified sample, so the weights come from all of the detections."""
    judged = judge(detections.reset_index(drop=True), verdicts)
    counted, given = judged["right"].count(), verdicts["right"].count()
    if counted:
        scored.results["reviewed"] = stratified_precision(judged).to_dict("index")
    if counted < given:
        scored.results["notes"].append(
            f"{given - counted} of the {given} verdicts are not on a detection of this model at "
            "these thresholds, and do not count towards its precision."
        )
    return judged
