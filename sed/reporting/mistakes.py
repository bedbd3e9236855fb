"""Which classes a system confuses, and which clips show its errors."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from sed.intervals import Intervals
from sed.reporting.scored_set import ScoredSet
from sed.scoring.f_scores import match_events

EXAMPLES = 4  # Of each kind: worst and typical.
EXCERPT = 15.0  # seconds


@dataclass(frozen=True)
class Example:
    """A stretch of a recording. The two tables of events have a column `matched`."""

    kind: str
    recording: str
    start: float
    stop: float
    caption: str
    truth: pd.DataFrame
    found: pd.DataFrame


def detection_confusion(truth: Intervals, found: Intervals) -> np.ndarray:
    """Detections by what was sounding (rows; the last is nothing) and what they say: (C + 1, C).

    What was sounding is the detection's own class if that covers half of it; else the class that
    covers most of it, if one covers half.
    """
    classes = truth.shape[1]
    detected, true, shared = found.classless().overlaps(truth.classless())
    pairs, pair = np.unique(detected * classes + truth.label[true], return_inverse=True)
    detected, label = np.divmod(pairs, classes)
    share = np.bincount(pair, shared) / found.length[detected]
    sounding = np.full(len(found), classes)
    for best_last in np.lexsort((share, label == found.label[detected])):
        if share[best_last] >= 0.5:
            sounding[detected[best_last]] = label[best_last]
    matrix = np.zeros((classes + 1, classes), int)
    np.add.at(matrix, (sounding, found.label), 1)
    return matrix


def confusions(scored: ScoredSet) -> dict[str, np.ndarray]:
    """A matrix for each task, `detections` and `segments`, with the truth in rows."""
    reference, matrices = scored.reference, {}
    if scored.events is not None and scored.data.events is not None:
        found = reference.encode(scored.events)
        matrices["detections"] = detection_confusion(reference.sounding, found)
    if scored.segments is not None:
        true, guess = (
            pd.Index(reference.classes).get_indexer(scored.segments[column])
            for column in ("event_label", "guess")
        )
        matrices["segments"] = np.zeros((len(reference.classes),) * 2, int)
        np.add.at(matrices["segments"], (true, guess), 1)
    return matrices


def worst_and_typical(badness: np.ndarray, eligible: np.ndarray) -> list[tuple[str, int]]:
    """The worst items, and those of the rest that are nearest the median."""
    order = [int(item) for item in np.argsort(-badness, kind="stable") if eligible[item]]
    worst = [item for item in order[: min(EXAMPLES, (len(order) + 1) // 2)] if badness[item] > 0]
    nearness = sorted(range(len(worst), len(order)), key=lambda at: abs(at - len(order) / 2))
    typical = [order[at] for at in nearness[:EXAMPLES]]
    return [("Worst", item) for item in worst] + [("Typical", item) for item in typical]


def excerpt(duration: float, moments: np.ndarray, busiest: bool) -> tuple[float, float]:
    """The stretch that holds most of the `moments`, or a median number of them."""
    start = 0.0
    if len(moments):
        moments = np.sort(moments)
        held = np.searchsorted(moments, moments + EXCERPT - 1) - np.arange(len(moments))
        start = moments[np.argsort(-held, kind="stable")[0 if busiest else len(held) // 2]] - 1
    start = max(min(start, duration - EXCERPT), 0.0)
    return start, min(start + EXCERPT, duration)


def event_examples(scored: ScoredSet, events: pd.DataFrame) -> list[Example]:
    reference = scored.reference
    truth, found = reference.spans, reference.encode(events)
    true_events, events = reference.within(reference.events), reference.within(events)
    seconds = np.array([reference.durations[name] for name in reference.recordings])
    true_in, found_in = reference.source[truth.recording], reference.source[found.recording]
    if scored.data.events is None:  # A tag is drawn over its whole recording.
        hit = (found.total() > 0)[truth.recording, truth.label]
        right = (truth.total() > 0)[found.recording, found.label]
        true_events = true_events.assign(offset=seconds[true_in])
    else:
        partner = match_events(truth, found, scored.collar)
        hit, right = partner >= 0, np.isin(np.arange(len(found)), partner)
    hits, missed, false = (
        reference.by_recording(counts.sum(axis=1)).astype(int)
        for counts in (truth.total(hit), truth.total(~hit), found.total(~right))
    )
    true_events, events = true_events.assign(matched=hit), events.assign(matched=right)
    examples = []
    for kind, number in worst_and_typical(missed + false, hits + missed + false > 0):
        own = true_events[true_in == number], events[found_in == number]
        both = pd.concat(own)
        moments = both["onset"][~both["matched"]] if kind == "Worst" else both["onset"]
        start, stop = excerpt(seconds[number], moments.to_numpy(), kind == "Worst")
        caption = f"{hits[number]} found, {missed[number]} missed, {false[number]} false"
        if seconds[number] > EXCERPT:
            caption += f" in all {seconds[number]:.0f} s; this is an excerpt"
        examples.append(Example(kind, reference.recordings[number], start, stop, caption, *own))
    return examples


def segment_examples(segments: pd.DataFrame) -> list[Example]:
    segments = segments.assign(matched=segments["guess"] == segments["event_label"])
    badness = np.where(segments["matched"], -1, 1) * segments["confidence"].to_numpy()
    examples = []
    for kind, number in worst_and_typical(badness, segments["offset"].gt(segments["onset"]).values):
        row, own = segments.iloc[number], segments.iloc[[number]]
        stop = min(row["offset"], row["onset"] + EXCERPT)
        caption = f"segment {row['segment']}, taken for {row['guess']} at {row['confidence']:.2f}"
        tables = own.drop(columns="confidence"), own.assign(event_label=row["guess"])
        examples.append(Example(kind, row["filename"], row["onset"], stop, caption, *tables))
    return examples


def choose_examples(scored: ScoredSet) -> list[Example]:
    if scored.events is not None:
        return event_examples(scored, scored.events)
    return [] if scored.segments is None else segment_examples(scored.segments)
