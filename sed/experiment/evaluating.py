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
from sed.experiment.class_matching import ClassMatch
from sed.experiment.leakage import DataHistory
from sed.formats.audio import AudioSource, find_audio
from sed.formats.datadir import DataFolder, read_data_folder
from sed.formats.text import a_few
from sed.intervals import EVERY_CLASS
from sed.preparation.build import listed_sets
from sed.preparation.checking import labelled_only_early, overrun_warnings
from sed.preparation.corpus import is_training
from sed.preparation.own.recordings import read_recordings
from sed.preparation.own.sources import Sources
from sed.progress import progress
from sed.reporting.scored_set import Predictions, ScoredSet, score_set
from sed.runtime.detector import Detector
from sed.scoring.inputs import reference_of
from sed.scoring.verdicts import judge, stratified_precision

log = logging.getLogger(__name__)
SET_NAME = "test"  # As a recipe's, so that `compare` sets the two side by side.


@dataclass(frozen=True)
class LabelledAudio:
    """With `verdicts`, `files` are all of the folder's recordings, those without any too."""

    data: DataFolder
    verdicts: pd.DataFrame | None = None
    files: Sequence[Path] = ()
    channel: int | None = None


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
    for warning in filter(None, [*overrun_warnings(only, sets), labelled_only_early(only, sets)]):
        log.warning("warning: %s", warning)
    data = replace(sets[SET_NAME], path=folder, classes=tuple(sorted(classes)))
    if not classes:
        data = replace(data, events=event_table(), tags=None)
    if corpus.verdicts is None:
        return LabelledAudio(data)
    return LabelledAudio(data, corpus.verdicts, find_audio(folder), sources.channel)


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


def evaluate_model(
    detector: Detector,
    model: dict[str, Any],
    history: DataHistory,
    labelled: LabelledAudio,
    match: ClassMatch,
    resamples: int,
) -> ScoredSet:
    """The detector has the classes of `match.names`, in that order. `model` is its card as JSON."""
    data, notes = _only(labelled.data, match.classes), []
    if lacking := [label for label in labelled.data.classes if label not in match.classes]:
        notes.append(
            f"The model has nothing for {len(lacking)} of the labels' classes "
            f"({a_few(lacking, 10)}), which are left out; --class_map can name its own for them."
        )
    reference = reference_of(data)
    audio = {name: data.audio[name] for name in reference.recordings}
    notes += familiarity_notes(history, audio)
    seconds = sum(data.durations[name] for name in audio)
    with progress(None, "Detecting", total=round(seconds), unit="s", unit_scale=True) as bar:
        outputs = detector.outputs(audio, bar.update)
    step = detector.predictor.system.frame_seconds
    heard = detector.postprocessing.apply(outputs, step, data.durations)
    events = match.events(heard.events)
    tags = match.pooled(np.stack([outputs[name].tags for name in audio]))
    found = Predictions(events, match.scores(heard.scores), tags=tags)
    if data.events is not None:  # Pooled, the unsure events of several classes would run together.
        found.candidates = events if match.pools else match.events(heard.candidates)
    scored = score_set(SET_NAME, data, reference, found, model, resamples, notes)
    if labelled.verdicts is not None:
        others = sorted(set(labelled.files) - {source.path for source in audio.values()})
        if others:
            log.info("Counting the detections in the %d recordings without verdicts", len(others))
        rest = detector.detect(others, channel=labelled.channel, on_error=log.warning)
        _add_precision(scored, pd.concat([events, match.events(rest)]), labelled.verdicts)
    return scored


def _only(data: DataFolder, classes: Sequence[str]) -> DataFolder:
    events, tags = data.events, data.tags
    return replace(
        data,
        classes=tuple(classes),
        events=None if events is None else events[events["event_label"].isin(classes)],
        tags=tags and {name: tuple(t for t in own if t in classes) for name, own in tags.items()},
    )


def _add_precision(scored: ScoredSet, detections: pd.DataFrame, verdicts: pd.DataFrame) -> None:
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
