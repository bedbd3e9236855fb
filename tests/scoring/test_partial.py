"""Scores over annotated ranges are those of the same audio cut to those ranges."""

import numpy as np
import pandas as pd
import pytest
from scoring.cases import random_case

from sed.config import Decoding
from sed.errors import UserError
from sed.events import event_table
from sed.experiment.tuning import tune, tune_for_purpose
from sed.runtime.outputs import Outputs
from sed.runtime.postprocessing import PostProcessing, Rule
from sed.scoring import (
    FrameScores,
    PsdsSettings,
    Reference,
    Settings,
    choose_thresholds,
    evaluate,
    events_from_scores,
    threshold_curves,
)
from sed.scoring.curves import collar_curve
from sed.scoring.scorecard import Scorecard

# The clips are seconds long, so that one false positive is hundreds an hour.
SETTINGS = Settings(
    psds={
        "psds1": PsdsSettings(max_efpr=3000, alpha_st=0.5),
        "psds2": PsdsSettings(0.1, 0.1, 0.3, 0.5, 0.5, 3000),
    }
)


def case(seed):
    reference, scores = random_case(seed, clips=10, seconds=4.0)
    found = events_from_scores(scores, reference.classes, 0.45)
    return (
        reference,
        scores,
        found.assign(confidence=np.random.default_rng(seed).random(len(found))),
    )


def drawn_ranges(names, random):
    """Up to two a recording. Edges fall on those of frames and events, and between them."""
    return [
        (name, onset, offset)
        for name in names
        for onset, offset in np.sort(random.choice(81, 4, replace=False) / 20).reshape(2, 2)
        if random.random() < 0.8
    ]


def cut_events(events, ranges):
    return event_table(
        (
            (f"{n:03}", *(round(t - start, 9) for t in (max(on, start), min(off, stop))), *rest)
            for own, on, off, *rest in events.itertuples(index=False)
            for n, (name, start, stop) in enumerate(ranges)
            if own == name and on < stop and start < off
        ),
        "confidence" in events,
    )


def cut(reference, scores, found, ranges):
    """A recording for each range."""
    tables = {}
    for n, (name, start, stop) in enumerate(ranges):
        times, values = scores[name].times, scores[name].values
        inside = [t for t in range(len(values)) if times[t] < stop and start < times[t + 1]]
        edges = np.array([start, *times[inside[1:]], stop])
        tables[f"{n:03}"] = FrameScores((edges - start).round(9), values[inside])
    durations = {name: table.times[-1] for name, table in tables.items()}
    truth = Reference(cut_events(reference.events, ranges), durations, reference.classes)
    return truth, tables, cut_events(found, ranges)


def all_results(reference, scores, found):
    points = [found[found["confidence"] > least] for least in (0.2, 0.5, 0.8)]
    return [
        evaluate(reference, scores=scores, settings=SETTINGS),
        evaluate(reference, found, candidates=found, settings=SETTINGS),
        evaluate(reference, operating_points=points, settings=SETTINGS),
    ]


def partly(reference, rows):
    return Reference(reference.events, reference.durations, reference.classes, event_table(rows))


def figures(results):
    return {name: value for name, value in results.items() if isinstance(value, float)}


@pytest.mark.parametrize("seed", range(6))
def test_ranges_for_every_class_score_as_the_cut_audio(seed):
    whole, scores, found = case(seed)
    ranges = drawn_ranges(whole.recordings, np.random.default_rng(seed))
    reference = partly(whole, [(*one, "") for one in ranges])
    pieces = cut(whole, scores, found, ranges)
    for ours, theirs in zip(
        all_results(reference, scores, found), all_results(*pieces), strict=True
    ):
        assert figures(ours) == pytest.approx(figures(theirs), abs=1e-9)
        assert ours["trivial"] == pytest.approx(theirs["trivial"])
        assert 0 < ours["psds2"] < 1
    assert figures(evaluate(whole, found)) != figures(evaluate(reference, found))


@pytest.mark.parametrize("seed", range(4))
def test_each_class_scores_as_the_audio_cut_to_its_own_ranges(seed):
    whole, scores, found = case(seed)
    random = np.random.default_rng(seed)
    ranges = {label: drawn_ranges(whole.recordings, random) for label in whole.classes}
    reference = partly(whole, [(*one, label) for label in ranges for one in ranges[label]])
    # What cross-triggers is what is known of the other classes.
    known = pd.concat(
        whole.events.query("filename == @name and event_label == @label")
        .assign(onset=lambda e: e["onset"].clip(start), offset=lambda e: e["offset"].clip(0, stop))  # noqa: B023
        .query("onset < offset")
        for label in ranges
        for name, start, stop in ranges[label]
    )
    whole = Reference(known, whole.durations, whole.classes)
    tried = np.repeat([[0.3], [0.6]], 3, axis=1)
    results, curves = all_results(reference, scores, found), threshold_curves(reference, scores)
    for column, label in enumerate(whole.classes):
        pieces = cut(whole, scores, found, ranges[label])
        for ours, theirs in zip(results, all_results(*pieces), strict=True):
            assert ours["per_class"][label] == pytest.approx(theirs["per_class"][label], abs=1e-9)
        own = curves["event_label"] == label
        pd.testing.assert_frame_equal(curves[own], threshold_curves(*pieces[:2])[own])
        counts = (collar_curve(*one, tried).counts for one in ((reference, scores), pieces[:2]))
        np.testing.assert_array_equal(*(one[:, column] for one in counts))


def test_ranges_that_cover_everything_change_nothing():
    whole, scores, found = case(0)
    halves = [(name, *half, "") for name in whole.recordings for half in ((0, 2), (2, 3.999))]
    ours, theirs = (
        evaluate(one, found, scores, candidates=found, settings=SETTINGS, bootstrap=20)
        for one in (partly(whole, halves), whole)
    )
    for part in "intervals", "per_class", "trivial":
        assert pd.DataFrame([ours[part]]).equals(pd.DataFrame([theirs[part]]))


def test_the_ranges_of_a_recording_are_resampled_together():
    whole, scores, found = case(1)
    rows = [("1.wav", 0, 1, ""), ("1.wav", 2, 3, "a"), ("2.wav", 1, 4, "b"), ("3.wav", 0, 4, "a")]
    reference = partly(whole, rows)
    weights = Scorecard.of(reference, 50).weights
    assert (weights[:, 0] == weights[:, 1]).all() and (weights[:, 1:].sum(axis=1) == 3).all()
    results = evaluate(reference, found, scores, candidates=found, bootstrap=50)
    assert results["protocol"]["recordings"] == 3 and "3 of 10 recordings" in results["notes"][0]
    assert all(low <= results[name] <= high for name, (low, high) in results["intervals"].items())
    with pytest.raises(UserError, match="nothing is known"):
        partly(whole, [("1.wav", 0, 1, "another")])


def test_soft_labels_over_a_half_are_events():
    steps = [("a", n, n + 1, "owl", p) for n, p in enumerate([0.2, 0.6, 0.9, 0.5, 1.0])]
    reference = Reference(event_table(steps, confidence=True), {"a": 5.0}, ["owl"])
    assert reference.events.to_numpy().tolist() == [["a", 1, 3, "owl"], ["a", 4, 5, "owl"]]


def test_verdicts_do_not_lower_a_threshold():
    """An accepted span is found exactly by a detector that is always on."""
    frames = np.full((100, 1), 0.15, np.float32)
    frames[20:25] = 0.9
    outputs = {f"{n}": Outputs(frames, None, frames.max(axis=0)) for n in range(52)}
    accepted = [(f"{n}", 1, 4, "owl") for n in range(36)]
    rejected = [(f"{n}", 6, 8, "owl") for n in range(36, 40)]
    fixed = PostProcessing({"owl": Rule(0.5, "median", 0.0)})

    def tuned(events, ranges, **target):
        durations = dict.fromkeys(outputs, 10.0)
        dev = outputs, Reference(event_table(events), durations, ["owl"], event_table(ranges)), 0.1
        rules = tune(fixed, ("thresholds", "median"), *dev)
        return tune_for_purpose(rules, Decoding(**target), *dev)[0]

    for target in {}, {"target_precision": 0.8}, {"target_false_alarms": 10}:
        assert tuned(accepted, accepted + rejected, **target) == fixed
        assert tuned(accepted, accepted, **target) == fixed
    heard = [(f"{n}", 2, 2.5, "owl") for n in range(40, 52)]
    listened = [(name, 0, 10, "") for name, *_ in heard]
    assert tuned(accepted + heard, accepted + rejected + listened).thresholds > 0.15


def test_a_rate_is_of_the_hours_in_which_its_class_is_known():
    values = np.tile([[0.1, 0.1], [0.6, 0.6]], (50, 1))
    scores = {"a": FrameScores(np.linspace(0, 3600, 101), values)}
    ranges = event_table([("a", 0, 1800, "owl"), ("a", 0, 3600, "fox")])
    reference = Reference(event_table(), {"a": 3600.0}, ["owl", "fox"], ranges)
    chosen = choose_thresholds(reference, scores, false_alarms=60)
    assert chosen["false_alarms"].tolist() == [50, 50] and chosen["detections"].tolist() == [25, 50]
