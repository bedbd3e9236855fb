"""Reads any system's files and its reference, and checks that they belong together."""

import re
import unicodedata
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from sed.errors import UserError
from sed.events import CONFIDENCE, LIKELY, event_table, likely_events
from sed.formats.datadir import DataFolder
from sed.formats.labels import Labels, ReadOptions, check_times, events_and_ranges, read_durations
from sed.formats.labels.folders import read_label_files
from sed.formats.labels.model import overruns
from sed.formats.labels.names import match_names, recording_name
from sed.formats.labels.ranges import limited_to
from sed.formats.labels.recognition import read_annotated
from sed.formats.scores import FrameScores, read_score_folder
from sed.formats.text import a_few, refuse, refuse_all, refuse_undecoded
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


def read_detections(
    path: Path, recordings: Collection[str], partial: bool, options: ReadOptions, notes: list[str]
) -> pd.DataFrame:
    """The events, under the reference's names. A `partial` one need not list every recording."""
    labels = read_label_files(path, options, notes)
    if labels.events is None:
        raise UserError(f"{path} has no events: it needs filename, onset, offset and event_label")
    if labels.rejected:
        raise UserError(
            f"{labels.rejected[0].place}: the row is marked as rejected, and verdicts belong in "
            "--ref; if these are all detections, add --columns verdict=none"
        )
    listed = list(labels.events["filename"].unique())
    names = match_names(listed, recordings)
    if listed == [recording_name(path)] and not names and len(recordings) == 1:
        names = dict(zip(listed, recordings, strict=True))
        notes.append(f"{path.name} names no recording, and is taken to be of {a_few(recordings)}.")
    known = labels.events["filename"].isin(names)
    if partial and names and not known.all():
        others = a_few(name for name in listed if name not in names)
        notes.append(f"Detections in recordings that the reference lacks are left out ({others}).")
    for row in () if partial and names else (~known).to_numpy().nonzero()[0][:1]:
        name = labels.events["filename"].iloc[row]
        refuse_undecoded(labels.places[row], [name, *recordings])
        raise UserError(
            f"{labels.places[row]}: the reference does not list {name!r}, or not as one recording "
            f"of its own (it has {a_few(recordings, 2)}); match the names, or if that recording "
            "has no events give it a row there with only its name"
        )
    return labels.events[known].assign(filename=lambda own: own["filename"].map(names).astype(str))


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


def listed_durations(
    path: Path, ref: Path, labels: Labels, encoding: str | None, notes: list[str]
) -> dict[str, float]:
    """Under the reference's names, where it has the recording."""
    listed = read_durations(path, encoding)
    names = match_names(labels.recordings, listed)
    if absent := [name for name in labels.recordings if name not in names]:
        refuse_undecoded(f"{ref} or {path}", [*absent, *listed])
        raise UserError(f"{path} lacks {len(absent)} recordings of {ref}: add {a_few(absent)}")
    ours = {theirs: name for name, theirs in names.items()}
    durations = {ours.get(name, name): seconds for name, seconds in listed.items()}
    if not labels.partial and (unlabelled := sorted(set(durations) - set(labels.recordings))):
        notes.append(
            f"Recordings that {path.name} lists and {ref.name} does not are scored as having "
            f"no events: {len(unlabelled)} ({a_few(unlabelled)})."
        )
    return durations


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
) -> Labels:
    """`annotated` takes the place of any ranges that come with the labels."""
    labels = read_label_files(ref, options, notes)
    if labels.events is None and labels.tags is None:
        raise UserError(f"{ref} has no labels: it needs filename, onset, offset and event_label")
    if annotated:
        ranges = read_annotated(annotated, options)
        if not (names := match_names(ranges.recordings, labels.recordings)):
            raise UserError(f"{annotated} names none of the recordings of {ref}: match the names")
        labels = limited_to(replace(labels, annotated=()), ranges.renamed(names), labels.recordings)
    if labels.events is not None and CONFIDENCE in labels.events:
        unlikely = (labels.events[CONFIDENCE] <= LIKELY).sum()
        if labels.soft:
            notes.append(f"Soft labels count as events where they are above {LIKELY}.")
        elif labels.detected:
            notes.append(
                f"{ref.name} has confidences, as detections do. Every row counts as a true event, "
                f"the {unlikely} at or below {LIKELY} too. If they are soft labels, add --soft."
            )
    return labels


def known_ranges(
    labels: Labels, seconds: dict[str, float], classes: Sequence[str]
) -> pd.DataFrame | None:
    """Of the recordings that are scored. Beside partial labels, an unlisted one is unknown."""
    partial = (*labels.partial, *(seconds.keys() - labels.recordings)) if labels.partial else ()
    everything = replace(labels, recordings=tuple(seconds), partial=partial)
    known = events_and_ranges(everything, seconds, classes)[1]
    return untimed(known) if labels.events is None else known


def read_inputs(
    ref: Path,
    durations: Path | None = None,
    events: Path | None = None,
    scores: Path | None = None,
    operating_points: Path | None = None,
    drop_event_free: bool = False,
    options: ReadOptions | None = None,
    annotated: Path | None = None,
) -> Inputs:
    options = options or ReadOptions()
    notes: list[str] = []
    labels = read_reference(ref, annotated, options, notes)
    truth = tags_as_events(labels.tags or {}) if labels.events is None else labels.events
    truth = likely_events(truth) if labels.soft else truth.drop(columns=CONFIDENCE, errors="ignore")
    seconds = dict.fromkeys(labels.recordings, 0.0)
    if durations:
        seconds = listed_durations(durations, ref, labels, options.encoding, notes)
        check_times(labels, seconds, refuse)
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
    tables = [read_detections(path, seconds, bool(labels.partial), theirs, notes) for path in files]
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
    true_classes = labels.classes()
    detected = set().union(*(table["event_label"].unique() for table in tables))
    if tables:
        check_spelling(true_classes, detected, events or operating_points or ref, notes)
    classes, frames = sorted(true_classes | detected), None
    if scores:
        known = known_ranges(labels, seconds, classes)
        needed = list(seconds) if known is None else list(known["filename"].unique())
        frames, columns = read_score_folder(scores, needed)
        check_spelling(true_classes, set(columns), scores, notes)
        if absent := [name for name in classes if name not in columns]:
            raise UserError(f"{scores}: the tables have no column for {a_few(absent)}; add one")
        classes = columns
        if not durations:
            seconds |= {name: float(table.times[-1]) for name, table in frames.items()}
            notes.append("Each recording's duration is taken to be the end of its score table.")
    return Inputs(
        Reference(truth, seconds, classes, known_ranges(labels, seconds, classes)),
        tags_only=labels.events is None,
        timed=bool(durations or scores),
        events=tables.pop() if events else None,
        scores=frames,
        operating_points=tables,
        notes=list(dict.fromkeys(notes)),
    )
