"""Reads any system's files and its reference, and checks that they belong together."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd

from sed.annotations import RANGE, REJECTED, WEAK, Annotations, Row
from sed.errors import UserError
from sed.events import CONFIDENCE, LIKELY, event_table, likely_events
from sed.formats.datadir import DataFolder
from sed.formats.labels import ReadOptions, read_annotated, read_durations
from sed.formats.labels.names import recording_name
from sed.formats.labels.reading import check_annotations, overruns
from sed.formats.scores import FrameScores, read_score_folder
from sed.formats.text import a_few, refuse, refuse_all, refuse_undecoded
from sed.labels.classes import match_classes, read_class_map
from sed.labels.loader import load_annotations
from sed.labels.matching import match_recordings
from sed.scoring.reference import Reference

TABLE_SUFFIXES = (".tsv", ".csv", ".txt", ".xlsx", ".json", ".rttm")
MAX_OPERATING_POINTS = 10_000


@dataclass
class Inputs:
    """With tags for a reference, `reference` has one event of no length per tag."""

    reference: Reference
    tags_only: bool
    timed: bool  # Whether the durations are known.
    events: pd.DataFrame | None = None
    scores: dict[str, FrameScores] | None = None
    operating_points: list[pd.DataFrame] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def tags_as_events(tags: dict[str, tuple[str, ...]]) -> pd.DataFrame:
    return event_table((name, 0, 0, tag) for name, own in tags.items() for tag in own)


def untimed(annotated: pd.DataFrame | None) -> pd.DataFrame | None:
    """Tags have no times, so a row makes its class known for all of the recording."""
    return None if annotated is None else annotated.assign(onset=0.0, offset=float("inf"))


def reference_of(folder: DataFolder, classes: Sequence[str] | None = None) -> Reference:
    """A tag counts as an event of no length, which suits tagging metrics only."""
    events, annotated = folder.events, folder.annotated
    if events is None:
        events, annotated = tags_as_events(folder.tags or {}), untimed(annotated)
    try:
        return Reference(events, folder.durations, classes or folder.classes, annotated)
    except UserError as error:
        raise UserError(f"{folder.path}: {error}") from error


def read_system_events(
    path: Path, truth: Annotations, options: ReadOptions, notes: list[str]
) -> pd.DataFrame:
    """The events, under the reference's names. A partial one need not list every recording."""
    labels = load_annotations([path], options, classes=truth.classes())
    notes += labels.notes
    if labels.kind != "strong":
        raise UserError(f"{path} has no events: it needs filename, onset, offset and event_label")
    for place in labels.of_kind(REJECTED)["place"][:1] if labels.kinds[REJECTED] else ():
        raise UserError(
            f"{place}: the row is marked as rejected, and verdicts belong in --ref; if these are "
            "all detections, add --columns verdict=none"
        )
    events, recordings = labels.detections, truth.rows
    listed = list(events["filename"].unique())
    names = match_recordings(listed, recordings, options.ignores("folder"))
    if listed == [recording_name(path)] and not names and len(recordings) == 1:
        names = dict(zip(listed, recordings, strict=True))
        notes.append(f"{path.name} names no recording, and is taken to be of {a_few(recordings)}.")
    if others := [name for name in listed if name not in names]:
        if not (truth.partial and names):
            place = next(row.place for row in labels.rows[others[0]] if row.place)
            refuse_undecoded(place, [others[0], *recordings])
            raise UserError(
                f"{place}: the reference does not list {others[0]!r}, or not as one recording of "
                f"its own (it has {a_few(recordings, 2)}); match the names, or if that recording "
                "has no events give it a row there with only its name. Where only the folders "
                "differ, add --columns folder=none"
            )
        notes.append(
            f"Detections in recordings that the reference lacks are left out ({a_few(others)})."
        )
    if all(names.get(name) == name for name in listed):
        return events
    events = events[events["filename"].isin(names)]
    return events.assign(filename=events["filename"].map(names).astype(str))


def operating_point_files(folder: Path) -> list[Path]:
    files = sorted(
        path
        for path in folder.glob("[!.]*")
        if path.suffix.lower() in TABLE_SUFFIXES and path.is_file()
    )
    if not files:
        raise UserError(f"{folder} has no tables: it should hold one of events per threshold")
    if len(files) > MAX_OPERATING_POINTS:
        raise UserError(f"{folder} is over the limit of {MAX_OPERATING_POINTS} operating points")
    return files


def with_durations(
    labels: Annotations, path: Path, ref: Path, options: ReadOptions, notes: list[str]
) -> tuple[Annotations, dict[str, float]]:
    """The labels with the recordings that only `path` lists, and the durations by their names."""
    listed = read_durations(path, options.encoding)
    names = match_recordings(labels.recordings, listed, options.ignores("folder"))
    if absent := [name for name in labels.recordings if name not in names]:
        refuse_undecoded(f"{ref} or {path}", [*absent, *listed])
        raise UserError(f"{path} lacks {len(absent)} recordings of {ref}: add {a_few(absent)}")
    ours = {theirs: name for name, theirs in names.items()}
    durations = {ours.get(name, name): seconds for name, seconds in listed.items()}
    if not (others := sorted(durations.keys() - labels.rows.keys())):
        return labels, durations
    if not labels.partial:
        notes.append(
            f"Recordings that {path.name} lists and {ref.name} does not are scored as having "
            f"no events: {len(others)} ({a_few(others)})."
        )
    rows = dict.fromkeys(others, () if labels.partial else (Row(labels.kind),))
    return replace(labels, rows={**labels.rows, **rows}), durations


def check_spelling(true: set[str], found: set[str], source: Path, notes: list[str]) -> None:
    """A system may know more classes than the reference, but not the same ones respelt."""
    spellings: dict[str, set[str]] = {}
    for name in sorted(true | found):
        key = re.sub(r"[\s_.-]", "", unicodedata.normalize("NFKC", name).casefold())
        spellings.setdefault(key, set()).add(name)
    for alike in spellings.values():
        if alike - true and alike - found:
            raise UserError(
                f"{source} has {min(alike - true)!a} where the reference has "
                f"{min(alike - found)!a}: respell one"
            )
        if len(alike) > 1:
            names = " and ".join(map(ascii, sorted(alike)))
            notes.append(f"{names} are scored as different classes; respell them if they are one.")


def note_late(found: pd.DataFrame, seconds: dict[str, float], notes: list[str]) -> None:
    if late := (found["onset"] >= found["filename"].map(seconds).astype(float)).sum():
        notes.append(
            f"{late} of {len(found)} detections begin after their recording's end; "
            "are their times in seconds?"
        )


def read_reference(
    ref: Path, annotated: Path | None, options: ReadOptions, notes: list[str]
) -> Annotations:
    """`annotated` takes the place of any ranges that come with the labels."""
    labels = load_annotations([ref], options)
    notes += labels.notes
    if labels.kind == "unlabelled":
        raise UserError(f"{ref} has no labels: it needs filename, onset, offset and event_label")
    if labels.kind == "strong" and labels.kinds[WEAK]:
        raise UserError(f"{ref} holds both tags and times: name the files of one kind")
    if annotated:
        ranges = read_annotated(annotated, options)
        if not (names := match_recordings(ranges.recordings, labels.rows)):
            raise UserError(f"{annotated} names none of the recordings of {ref}: match the names")
        ranges = ranges.renamed({name: names.get(name, name) for name in ranges.rows})
        ranges = ranges.relabelled(match_classes(ranges.labels, labels.classes()))
        rows = {name: [r for r in own if r.kind != RANGE] for name, own in labels.rows.items()}
        labels = Annotations.join([replace(labels, rows=rows), ranges]).limited(rows)
    if labels.events is not None and CONFIDENCE in labels.events:
        notes.append(f"Soft labels count as events where they are above {LIKELY}.")
    elif labels.detected and labels.scored:
        unlikely = (labels.present[CONFIDENCE] <= LIKELY).sum()
        notes.append(
            f"{ref.name} has confidences, as detections do. Every row counts as a true event, "
            f"the {unlikely} at or below {LIKELY} too. If they are soft labels, add --soft."
        )
    return labels


def scored_ranges(
    labels: Annotations, seconds: dict[str, float], classes: Sequence[str]
) -> pd.DataFrame | None:
    """Of the recordings that are scored."""
    if len(seconds) < len(labels.rows):
        labels = labels.renamed({name: name for name in seconds})
    known = labels.annotated(seconds, classes)
    return untimed(known) if labels.kind == "weak" else known


def _classes_in(tables: Sequence[pd.DataFrame]) -> set[str]:
    return set().union(*(table["event_label"].unique() for table in tables))


def _pooled(
    frames: dict[str, FrameScores], columns: list[str], names: dict[str, str]
) -> tuple[dict[str, FrameScores], list[str]]:
    """Each of the user's classes has the highest score of the columns that stand for it."""
    classes = list(dict.fromkeys(names.values()))
    groups = [[n for n, label in enumerate(columns) if names.get(label) == one] for one in classes]
    pooled = {}
    for name, table in frames.items():
        highest = [table.values[:, group].max(axis=1) for group in groups]
        pooled[name] = FrameScores(table.times, np.array(highest).T)
    return pooled, classes


def read_inputs(
    ref: Path,
    durations: Path | None = None,
    events: Path | None = None,
    scores: Path | None = None,
    operating_points: Path | None = None,
    drop_event_free: bool = False,
    options: ReadOptions | None = None,
    annotated: Path | None = None,
    class_map: Path | None = None,
) -> Inputs:
    options = options or ReadOptions()
    notes: list[str] = []
    labels = read_reference(ref, annotated, options, notes)
    truth = tags_as_events(labels.tags or {}) if labels.events is None else labels.events
    truth = likely_events(truth)
    seconds = dict.fromkeys(labels.recordings, 0.0)
    if durations:
        labels, seconds = with_durations(labels, durations, ref, options, notes)
        check_annotations(labels, seconds, refuse)
        if len(late := overruns(truth, seconds)):
            notes.append(
                f"{len(late)} reference events end up to {late.max():g} s after their recording; "
                "are their times in seconds?"
            )
    files = operating_point_files(operating_points) if operating_points else []
    files += [events] if events else []
    # Ignoring the reference's file names or confidences must not take the system's away.
    ignored = {role for role in ("filename", "confidence") if options.ignores(role)}
    kept_columns = {role: name for role, name in options.columns.items() if role not in ignored}
    theirs = replace(options, columns=kept_columns, soft=False)
    tables = [read_system_events(path, labels, theirs, notes) for path in files]
    refuse_all(options.unmet())
    if durations and events:
        note_late(tables[-1], seconds, notes)
    if drop_event_free:
        kept = set(truth["filename"])
        notes.append(f"Event-free recordings are dropped: {len(seconds) - len(kept)}.")
        seconds = {name: length for name, length in seconds.items() if name in kept}
        tables = [table[table["filename"].isin(kept)] for table in tables]
    if not seconds:
        raise UserError(f"{ref} leaves no recording to score: add its labels")
    frames, columns = None, list[str]()
    if scores:
        known = scored_ranges(labels, seconds, sorted(labels.classes().union(_classes_in(tables))))
        needed = list(seconds) if known is None else list(known["filename"].unique())
        frames, columns = read_score_folder(scores, needed)
    if class_map:
        system = columns or sorted(_classes_in(tables))
        names = read_class_map(class_map, system, sorted(labels.classes()), options.encoding)
        tables, truth = list(map(names.apply, tables)), names.apply_to_labels(truth)
        labels = labels.relabelled(names.labels)
        if frames:
            frames, columns = _pooled(frames, columns, names.detected)
    true_classes, detected = labels.classes(), _classes_in(tables)
    if tables:
        check_spelling(true_classes, detected, events or operating_points or ref, notes)
    classes = sorted(true_classes | detected)
    if scores and frames is not None:
        spelt = match_classes(columns, classes)
        if len(set(spelt.values())) == len(columns):
            columns = list(spelt.values())
        check_spelling(true_classes, set(columns), scores, notes)
        if absent := [name for name in classes if name not in columns]:
            raise UserError(f"{scores}: the tables have no column for {a_few(absent)}; add one")
        classes = columns
        if not durations:
            seconds |= {name: float(table.times[-1]) for name, table in frames.items()}
            notes.append("Each recording's duration is taken to be the end of its score table.")
    return Inputs(
        Reference(truth, seconds, classes, scored_ranges(labels, seconds, classes)),
        tags_only=labels.events is None,
        timed=bool(durations or scores),
        events=tables.pop() if events else None,
        scores=frames,
        operating_points=tables,
        notes=list(dict.fromkeys(notes)),
    )
