"""report.html: the scores, the confused classes and clips of the errors, in one offline file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from sed.errors import UserError
from sed.events import CONFIDENCE
from sed.formats.audio import probe_audio, read_audio
from sed.formats.datadir import DataFolder
from sed.intervals import Intervals
from sed.reporting import tables
from sed.reporting.experiment import History
from sed.reporting.figures import roc_plot, threshold_plot, training_plot
from sed.reporting.scored_set import ScoredSet
from sed.reporting.spectrograms import Sound, audible_speed, clip, pitch_of, prominence, time_ticks
from sed.reporting.templates import render
from sed.scoring.f_scores import intersection_verdicts, match_events

LARGEST_MATRIX = 20  # classes
MOST_PAIRS, MOST_LANES, MOST_BARS = 12, 12, 300
LISTED_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
EXAMPLES = 4  # Of each kind: worst and typical.
MOST_SAMPLES = 4_000_000  # Of a clip.


@dataclass(frozen=True)
class Example:
    """A stretch of a recording. The `outcome` of an event is matched, loose or wrong."""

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


def confusion_view(matrix: np.ndarray, classes: Sequence[str]) -> dict[str, Any]:
    wrong = matrix[: len(classes)] * ~np.eye(len(classes), dtype=bool)
    commonest = np.argsort(-wrong, axis=None, kind="stable")[:MOST_PAIRS]
    pairs = [
        [classes[true], classes[said], str(wrong[true, said])]
        for true, said in zip(*np.unravel_index(commonest, wrong.shape), strict=True)
        if wrong[true, said]
    ]
    return {
        "pairs": [["Sounding", "Taken for", "Times"], *pairs] if pairs else None,
        "matrix": matrix if len(classes) <= LARGEST_MATRIX else None,
        "shades": np.sqrt(matrix / max(matrix.max(), 1)),
    }


def worst_and_typical(badness: np.ndarray, eligible: np.ndarray) -> list[tuple[str, int]]:
    """The worst items, and those of the rest that are nearest the median."""
    order = [int(item) for item in np.argsort(-badness, kind="stable") if eligible[item]]
    worst = [item for item in order[: min(EXAMPLES, (len(order) + 1) // 2)] if badness[item] > 0]
    nearness = sorted(range(len(worst), len(order)), key=lambda at: abs(at - len(order) / 2))
    typical = [order[at] for at in nearness[:EXAMPLES]]
    return [("Worst", item) for item in worst] + [("Typical", item) for item in typical]


def excerpt_seconds(lengths: np.ndarray) -> float:
    """15 s, or less where a usual event would be too narrow to see, or more where it is long."""
    usual = float(np.median(lengths[lengths > 0])) if lengths.any() else 1.0
    return min(40 * usual, max(15, 5 * usual))


def excerpt(duration: float, seconds: float, moments: np.ndarray, busiest: bool) -> float:
    """The start of the stretch that holds most of the `moments`, or a median number of them."""
    start, lead = 0.0, seconds / 15
    if len(moments):
        moments = np.sort(moments)
        held = np.searchsorted(moments, moments + seconds - lead) - np.arange(len(moments))
        start = moments[np.argsort(-held, kind="stable")[0 if busiest else len(held) // 2]] - lead
    return max(min(start, duration - seconds), 0.0)


def outcomes(
    scored: ScoredSet, truth: Intervals, found: Intervals
) -> tuple[np.ndarray, np.ndarray]:
    """Of the reference's events and of the detections. A wrong one is so by the intersection
    criterion, as everywhere on the page; of the others, those outside the collar are loose."""
    if scored.data.events is None:
        hit = (found.total() > 0)[truth.recording, truth.label]
        right = (truth.total() > 0)[found.recording, found.label]
        return np.where(hit, "matched", "wrong"), np.where(right, "matched", "wrong")
    partner = match_events(truth, found, scored.collar)
    hit, false = intersection_verdicts(truth, found, **scored.results["protocol"]["intersection"])
    paired = np.isin(np.arange(len(found)), partner)
    return (
        np.select([~hit, partner < 0], ["wrong", "loose"], "matched"),
        np.select([false, ~paired], ["wrong", "loose"], "matched"),
    )


def event_examples(scored: ScoredSet, events: pd.DataFrame) -> list[Example]:
    reference = scored.reference
    truth, found = reference.spans, reference.encode(events)
    true_outcome, found_outcome = outcomes(scored, truth, found)
    true_events = reference.within(reference.events).assign(outcome=true_outcome)
    events = reference.within(events).assign(outcome=found_outcome)
    durations = np.array([reference.durations[name] for name in reference.recordings])
    true_in, found_in = reference.source[truth.recording], reference.source[found.recording]
    if tagged := scored.data.events is None:  # A tag is drawn over its whole recording.
        true_events = true_events.assign(offset=durations[true_in])
    seconds = excerpt_seconds(found.length if tagged or not len(truth) else truth.length)
    matched, loose, missed, false = (
        np.bincount(rows, minlength=len(durations))
        for rows in (
            *(true_in[true_outcome == outcome] for outcome in ("matched", "loose", "wrong")),
            found_in[found_outcome == "wrong"],
        )
    )
    examples, errors = [], loose + missed + false
    for kind, number in worst_and_typical(errors, matched + errors > 0):
        own = true_events[true_in == number], events[found_in == number]
        both, worst, duration = pd.concat(own), kind == "Worst", durations[number]
        moments = both["onset"][both["outcome"] != "matched"] if worst else both["onset"]
        shown = seconds if duration > 1.5 * seconds else duration
        start = excerpt(duration, shown, moments.to_numpy(), worst)
        edges = f", {loose[number]} with loose edges" * (not tagged)
        caption = f"{matched[number]} matched{edges}, {missed[number]} missed, "
        caption += f"{false[number]} false alarm{'s' * int(false[number] != 1)}"
        if duration > shown:
            caption += f" in all {duration:.4g} s; this is an excerpt"
        name, stop = reference.recordings[number], start + shown
        examples.append(Example(kind, name, start, stop, caption, *own))
    return examples


def segment_examples(segments: pd.DataFrame) -> list[Example]:
    right = segments["guess"] == segments["event_label"]
    lengths = segments["offset"] - segments["onset"]
    segments = segments.assign(outcome=np.where(right, "matched", "wrong"))
    badness = np.where(right, -1, 1) * segments["confidence"].to_numpy()
    examples, seconds = [], excerpt_seconds(lengths.to_numpy())
    for kind, number in worst_and_typical(badness, lengths.to_numpy() > 0):
        row, own = segments.iloc[number], segments.iloc[[number]]
        stop = min(row["offset"], row["onset"] + seconds)
        caption = f"segment {row['segment']}, taken for {row['guess']} at {row['confidence']:.2f}"
        sides = own.drop(columns="confidence"), own.assign(event_label=row["guess"])
        examples.append(Example(kind, row["filename"], row["onset"], stop, caption, *sides))
    return examples


def _bars(spans: pd.DataFrame, example: Example) -> list[dict[str, Any]]:
    """The rows that are in view, with their distances from the edges as percentages."""
    seen = spans[(spans["offset"] >= example.start) & (spans["onset"] <= example.stop)]
    scale = 100 / (example.stop - example.start)
    left, right = seen["onset"] - example.start, example.stop - seen["offset"]
    placed = seen.assign(left=(scale * left).clip(0), right=(scale * right).clip(0))
    return placed.head(MOST_BARS).to_dict("records")


def _lanes(example: Example, data: DataFolder) -> list[dict[str, Any]]:
    """Each class's bars, and its annotated ranges, which are None where all is known."""
    bars: dict[str, list[dict[str, Any]]] = {}
    for side, events in ("true", example.truth), ("found", example.found):
        for bar in _bars(events, example):
            bars.setdefault(bar["event_label"], []).append({CONFIDENCE: None, "side": side} | bar)
    lanes: list[dict[str, Any]] = [{"label": k, "bars": v, "known": None} for k, v in bars.items()]
    if data.annotated is not None and data.events is not None:
        ranges = data.annotated[data.annotated["filename"] == example.recording]
        for lane in lanes[:MOST_LANES]:
            lane["known"] = _bars(ranges[ranges["event_label"].isin(["", lane["label"]])], example)
    return lanes


def clip_views(scored: ScoredSet) -> list[dict[str, Any]]:
    """All of a set's clips share one frequency axis and one speed."""
    if scored.events is not None:
        examples = event_examples(scored, scored.events)
    else:
        examples = [] if scored.segments is None else segment_examples(scored.segments)
    views, sounds, prominences = [], {}, []
    for number, example in enumerate(examples):
        lanes, times = _lanes(example, scored.data), time_ticks(example.start, example.stop)
        views.append({"example": example, "lanes": lanes[:MOST_LANES], "times": times.items()})
        views[-1]["hidden_lanes"] = len(lanes[MOST_LANES:])
        try:
            source, seconds = scored.data.audio[example.recording], example.stop - example.start
            rate = min(probe_audio(source).sample_rate, round(MOST_SAMPLES / seconds))
            samples = read_audio(source, rate, example.start, example.stop)
        except (UserError, OSError) as error:  # The scores stand without the sound.
            views[-1]["fault"] = str(error)
            continue
        lacking = max(round(seconds * rate), 1) - len(samples)
        sounds[number] = Sound(np.pad(samples, (0, max(lacking, 0))), rate, example.start)
        if spans := [(bar["onset"], bar["offset"]) for bar in _bars(example.truth, example)]:
            prominences.append(prominence(sounds[number], np.array(spans)))
    for number, sound in sounds.items():
        pitch = pitch_of(prominences, sound.rate)
        views[number] |= clip(sound, pitch, audible_speed(pitch), height=150)
    return views


def threshold_view(curves: pd.DataFrame, in_use: dict[str, float]) -> dict[str, Any]:
    used = curves["threshold"] == curves["event_label"].map(in_use)
    listed = curves.assign(used=used)[used | curves["threshold"].isin(LISTED_THRESHOLDS)]
    columns = ["event_label", "threshold", "used", *tables.THRESHOLD_FIGURES]
    rows = [
        [label, f"{at:g}{', in use' * own}", *map(tables.number, figures, columns[3:])]
        for label, at, own, *figures in listed[columns].itertuples(index=False)
    ]
    header = ["Class", "Threshold", *tables.THRESHOLD_FIGURES.values()]
    return {"plot": threshold_plot(curves, in_use), "rows": [header, *rows]}


def set_view(scored: ScoredSet) -> dict[str, Any]:
    classes, rocs, curves = scored.reference.classes, scored.card.rocs, scored.curves
    in_use = tables.thresholds_in_use(scored.results)
    return {
        "name": scored.name,
        "results": scored.results,
        "data": scored.data.path,
        "classes": classes,
        "rocs": roc_plot(rocs, classes) if rocs else None,
        "thresholds": None if curves is None else threshold_view(curves, in_use),
        "confusions": {task: confusion_view(m, classes) for task, m in confusions(scored).items()},
        "clips": clip_views(scored),
    }


def render_page(
    name: str,
    model: dict[str, Any],
    histories: dict[str, History],
    sets: Sequence[ScoredSet],
    unlabelled: Sequence[str],
) -> str:
    phases = model["provenance"].get("phases", {})
    return render(
        "reporting/report.html",
        name=name,
        model=model,
        provenance=tables.provenance_rows(model),
        sets=[set_view(scored) for scored in sets],
        unlabelled=unlabelled,
        curves={
            phase: training_plot(history, phases[phase].get("best_step"))
            for phase, history in histories.items()
        },
        tables=tables,
    )
