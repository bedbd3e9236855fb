"""From what a corpus lists to data folders that are safe to train and score on."""

import logging
import re
from collections import Counter
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pandas as pd

from sed.annotations import annotated_table
from sed.errors import UserError
from sed.events import COLUMNS, CONFIDENCE
from sed.formats.audio import AudioSource, as_source, probe_audio
from sed.formats.datadir import DataFolder
from sed.formats.labels.reading import check_event, check_times
from sed.formats.text import Report, a_few, refuse_all
from sed.intervals import EVERY_CLASS
from sed.labels.classes import match_classes
from sed.preparation.corpus import Corpus, Subset, is_training
from sed.preparation.sets import known_events, labels_in, listened_seconds, merge_certain, select
from sed.preparation.splitting import Placements, split
from sed.progress import progress

log = logging.getLogger(__name__)
POINT_SECONDS = 0.1  # No frame or metric sees an event of no length.


def build_sets(
    corpus: Corpus,
    datadir: Path,
    jobs: int = 1,
    placements: Placements | None = None,
    fold: int = 0,
) -> dict[str, DataFolder]:
    """Probe, check, split and merge. All faults are raised together; nothing is written.

    Recordings stay where `placements` has them, and it is brought up to date.
    """
    sets = _checked_sets(corpus, datadir, jobs)
    # Missing recordings stay listed until now, so that the split is the same on every download.
    split(corpus, sets, placements or Placements(), jobs, fold)
    return _finished_sets(sets, corpus.merge)


def listed_sets(corpus: Corpus, datadir: Path, jobs: int = 1) -> dict[str, DataFolder]:
    """As `build_sets`, with nothing held out or dropped as a leak."""
    return _finished_sets(_checked_sets(corpus, datadir, jobs), corpus.merge)


def _checked_sets(corpus: Corpus, datadir: Path, jobs: int) -> dict[str, DataFolder]:
    corpus, faults = _in_one_spelling(corpus), list(corpus.faults)
    sets = {
        name: _probed(subset, datadir / name, jobs, faults.append)
        for name, subset in corpus.sets.items()
    }
    for name, subset in corpus.sets.items():
        _check_subset(name, subset, sets[name], corpus.classes, faults.append)
    refuse_all(faults)
    classes = tuple(corpus.classes or sorted(labels_in(sets.values())))
    if not classes:
        raise UserError("no recording has an event or a tag: there is nothing to learn")
    ranges = (one.annotated["event_label"] for one in sets.values() if one.annotated is not None)
    if never := sorted(set().union(*ranges) - {*classes, EVERY_CLASS}):
        log.info("left out %d classes that are never present (%s)", len(never), a_few(never, 10))
    unscored = tuple(corpus.unscored_classes)
    return {n: replace(one, classes=classes, unscored_classes=unscored) for n, one in sets.items()}


def _in_one_spelling(corpus: Corpus) -> Corpus:
    """Names that differ in letter case are one class, unless the corpus lists both."""
    counts = Counter[str]()
    for one in corpus.sets.values():
        counts.update(tag for tags in (one.tags or {}).values() for tag in tags)
        for table in one.events, one.annotated, one.segments:
            counts.update({} if table is None else table["event_label"].value_counts().to_dict())
    names = {old: new for old, new in match_classes(counts, corpus.classes).items() if old != new}
    if not names:
        return corpus
    log.info("respelt %s", a_few(f"{old!r} as {new!r}" for old, new in names.items()))

    def respelt(one: Subset) -> Subset:
        events, annotated, segments = (
            None if table is None else table.replace({"event_label": names})
            for table in (one.events, one.annotated, one.segments)
        )
        tags = one.tags and {
            name: tuple(dict.fromkeys(names.get(tag, tag) for tag in own))
            for name, own in one.tags.items()
        }
        return replace(one, events=events, annotated=annotated, segments=segments, tags=tags)

    return replace(corpus, sets={name: respelt(one) for name, one in corpus.sets.items()})


def _finished_sets(sets: dict[str, DataFolder], merge: bool) -> dict[str, DataFolder]:
    return {name: _finished(sets[name], merge) for name in sorted(sets, key=_rank)}


def summary(sets: dict[str, DataFolder]) -> str:
    width = max(map(len, [*sets, "set"]))
    partial = any(folder.annotated is not None for folder in sets.values())
    rows: list[tuple[object, ...]] = [
        ("set", "labels", "clips", "hours", "events", "missing", "known")
    ]
    for name, folder in sets.items():
        seconds = sum(folder.durations.values())
        events = "-" if folder.events is None else len(known_events(folder))
        known = f"{100 * listened_seconds(folder) / seconds:.3g}%"
        counts = len(folder.audio), f"{seconds / 3600:.2f}", events, len(folder.missing)
        rows.append((name, folder.kind, *counts, "-" if folder.kind == "unlabelled" else known))
    layout = "{:{}}  {:10}{:>8}{:>8}{:>8}{:>9}" + "{:>8}" * partial
    return "\n".join(layout.format(row[0], width, *row[1:]) for row in rows)


def _rank(name: str) -> int:
    return 0 if is_training(name) else 1 if name == "dev" else 2


def _probed(subset: Subset, path: Path, jobs: int, report: Report) -> DataFolder:
    """All that the subset lists, with durations for the audio that is there."""
    audio = {name: as_source(source) for name, source in subset.audio.items()}
    present = {name: source for name, source in audio.items() if source.path.exists()}

    def duration(source: AudioSource) -> float | UserError:
        try:
            return probe_audio(source).duration
        except UserError as error:
            return error

    durations = {}
    with ThreadPoolExecutor(jobs) as pool:
        results = pool.map(duration, present.values())
        bar = progress(results, path.name, total=len(present), delay=1)
        for name, result in zip(present, bar, strict=True):
            if isinstance(result, UserError):
                report(str(result))
            else:
                durations[name] = result
    if not audio:
        report(f"{path.name} lists no recordings: check the corpus's folder and its layout")
    elif not present:
        report(
            f"{path.name}: found 0 of {len(audio)} audio files, such as "
            f"{next(iter(audio.values()))}; put the audio there, or name its corpus with --corpus"
        )
    tags = (
        None if subset.tags is None else {name: tuple(subset.tags.get(name, ())) for name in audio}
    )
    folder = DataFolder(path, audio, durations, (), subset.events, tags, subset.segments)
    return replace(folder, missing=tuple(subset.missing), annotated=subset.annotated)


def _check_subset(
    name: str, subset: Subset, folder: DataFolder, classes: Collection[str], report: Report
) -> None:
    for set_name in (name, *subset.hold_out):
        if not re.fullmatch(r"\w[\w.-]*", set_name):
            report(f"{set_name!r} cannot name a set: use letters, digits and _")
    named = set(subset.tags or ())
    labels = {tag: name for tags in (subset.tags or {}).values() for tag in tags}
    if subset.tags is not None and (untagged := sorted(subset.audio.keys() - named)):
        report(f"{name}: no tags for {a_few(untagged)}; give () where there are no events")
    if subset.events is not None:
        events = subset.events[COLUMNS]
        places = tuple(subset.places or (f"{name}, {clip}" for clip in events["filename"]))
        for place, (clip, onset, offset, label) in zip(
            places, events.itertuples(index=False), strict=True
        ):
            named.add(clip)
            labels.setdefault(label, place)
            try:
                check_event(onset, offset, label)
            except ValueError as error:
                report(f"{place}: {error}")
        check_times(subset.events, places, folder.durations, report)
    if (ranges := subset.annotated) is not None:
        named.update(ranges["filename"])
        for clip in ranges["filename"][~ranges["onset"].between(0, ranges["offset"])]:
            report(f"{name}, {clip}: an annotated range must start at 0 or later, and end after it")
        if folder.kind == "unlabelled":
            report(f"{name} has annotated ranges but no labels: give it events or tags")
    if strangers := sorted(named - subset.audio.keys()):
        report(f"{name} has labels for {a_few(strangers)}, which its audio lacks: use the same ids")
    for label in sorted(labels.keys() - classes) if classes else ():
        report(f"{labels[label]}: {label!r} is not one of the corpus's classes; respell it")


def _finished(listed: DataFolder, merge: bool) -> DataFolder:
    name = listed.path.name
    missing = listed.missing + tuple(clip for clip in listed.audio if clip not in listed.durations)
    folder = replace(select(listed, listed.durations), missing=missing)
    if not folder.audio:
        raise UserError(f"{name} has no audio left: give it recordings that no other set has")
    if missing:
        log.warning(
            "%s: %d of %d clips have no audio, and are left out (%s)",
            *(name, len(missing), len(folder.audio) + len(missing), a_few(missing)),
        )
    if folder.annotated is not None:
        annotated = annotated_table(folder.annotated, folder.durations, folder.classes)
        if annotated is not None and annotated.empty:
            raise UserError(f"nothing is known of any recording in {name}: label some of them")
        folder = replace(folder, annotated=annotated)
    if folder.events is None:
        return folder
    is_soft = CONFIDENCE in folder.events and (folder.events[CONFIDENCE] != 1).any()
    events = _with_length(folder.events[[*COLUMNS, CONFIDENCE] if is_soft else COLUMNS], name)
    merged = merge_certain(events) if merge else events
    if joined := len(events) - len(merged):
        log.info("%s: merged %d events that overlap or touch others of their class", name, joined)
    return replace(folder, events=merged)


def _with_length(events: pd.DataFrame, name: str) -> pd.DataFrame:
    points = events["onset"] == events["offset"]
    if points.any():
        log.info("%s: made %d point labels %g s long", name, points.sum(), POINT_SECONDS)
    lengthened = (events["onset"] + POINT_SECONDS).round(9)
    return events.assign(offset=events["offset"].mask(points, lengthened))
