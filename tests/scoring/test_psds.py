import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scoring.cases import random_case

from sed.errors import UserError
from sed.events import event_table, merge_touching
from sed.scoring import (
    PSDS1,
    PSDS2,
    FrameScores,
    PsdsSettings,
    Reference,
    Settings,
    class_psds,
    evaluate,
    events_from_scores,
    scores_from_events,
)


def plain_psds(reference, scores, settings):
    """The definition, threshold by threshold. Returns the score and each class's own."""
    truth = merge_touching(reference.events).to_numpy().tolist()
    hours = sum(reference.durations.values()) / 3600
    of = {c: [event for event in truth if event[3] == c] for c in reference.classes}

    def covered(event, others, share):
        parts = (min(event[2], o[2]) - max(event[1], o[1]) for o in others if o[0] == event[0])
        return sum(max(part, 0) for part in parts) >= share * (event[2] - event[1]) - 1e-9

    points = {label: [(0, 0)] for label in of}
    for threshold in [-np.inf, *np.unique([table.values for table in scores.values()])]:
        detections = events_from_scores(scores, reference.classes, threshold).to_numpy().tolist()
        for label, own in of.items():
            found = [event for event in detections if event[3] == label]
            false = [event for event in found if not covered(event, own, settings.dtc)]
            relevant = [event for event in found if event not in false]
            triggers = [
                sum(covered(event, of[other], settings.cttc) for event in false)
                / (sum(event[2] - event[1] for event in of[other]) / 3600)
                for other in of
                if other != label
            ]
            rate = len(false) / hours + settings.alpha_ct * np.mean(triggers)
            points[label].append((rate, np.mean([covered(e, relevant, settings.gtc) for e in own])))
    rates = sorted({r for own in points.values() for r, _ in own if r < settings.max_efpr})
    tpr = np.array([[max(t for r, t in own if r <= x) for x in rates] for own in points.values()])
    widths = np.diff([*rates, settings.max_efpr]) / settings.max_efpr
    return np.maximum(tpr.mean(0) - settings.alpha_st * tpr.std(0), 0) @ widths, tpr @ widths


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("settings", [PSDS1, PSDS2, PsdsSettings(0.5, 1.0, 0.5, 1.0, 0.3, 900.0)])
def test_exact_psds_follows_its_definition(seed, settings):
    reference, scores = random_case(seed, levels=[6, 30][seed % 2], seconds=[20, 200][seed // 2])
    overall, per_class = plain_psds(reference, scores, settings)
    results = evaluate(reference, scores=scores, settings=Settings(psds={"psds": settings}))
    assert results["psds"] == pytest.approx(overall, abs=1e-9)
    assert class_psds(reference, scores, settings) == pytest.approx(per_class, abs=1e-9)
    assert per_class.max() > 0


def test_only_the_order_of_scores_matters():
    reference, scores = random_case(0, levels=1000, seconds=20.0)
    logits = {name: FrameScores(t.times, 1e6 * (t.values - 0.5) ** 3) for name, t in scores.items()}
    assert class_psds(reference, logits) == pytest.approx(class_psds(reference, scores))


def test_one_class_with_perfect_scores_gets_one():
    events = event_table([("a", 1, 3, "dog", 1.0), ("b", 2, 9, "dog", 1.0)], confidence=True)
    reference = Reference(events, {"a": 10, "b": 10, "quiet": 10}, ["dog"])
    results = evaluate(reference, scores=scores_from_events(events, reference.durations, ["dog"]))
    assert (results["psds1"], results["psds2"]) == (1, 1)


def test_exact_and_sampled_psds_name_their_kind():
    reference, scores = random_case(1, levels=1000)
    thresholds = np.linspace(0.01, 0.99, 50)
    points = [events_from_scores(scores, reference.classes, t) for t in thresholds]
    exact, sampled = (
        evaluate(reference, scores=scores),
        evaluate(reference, operating_points=points),
    )
    assert exact["protocol"]["psds_kind"] == "exact"
    assert sampled["protocol"]["psds_kind"] == "50 operating points"
    assert np.all(
        [0 < sampled["per_class"][c]["psds1"] <= exact["per_class"][c]["psds1"] for c in "abc"]
    )


def test_confidences_rank_events_and_silence_is_never_a_detection():
    truth = event_table([("a", 0, 9, "dog"), ("b", 0, 9, "dog")])
    reference = Reference(truth, {"a": 9, "b": 9, "quiet": 54}, ["dog"])
    found = event_table([("a", 0, 9, "dog", 0.4), ("quiet", 0, 1, "dog", 0.8)], confidence=True)
    # Half the events are hit, after one false positive in 72 s: 50 an hour.
    assert evaluate(reference, found)["psds1"] == pytest.approx(0.25)


@pytest.mark.parametrize("seed", range(3))
def test_events_score_as_their_frame_scores_do(seed):
    reference, scores = random_case(seed)
    found = pd.concat([events_from_scores(scores, reference.classes, t) for t in (0.45, 0.55, 0.7)])
    found["confidence"] = np.random.default_rng(seed).integers(1, 9, len(found)) / 10
    steps = scores_from_events(found, reference.durations, reference.classes)
    for table in steps.values():
        table.values[table.values == 0] = -np.inf
    settings = Settings(psds={"psds": PsdsSettings(0.5, 0.5, 0.3, 0.5, 0.5, 2000.0)})
    expected = evaluate(reference, scores=steps, settings=settings)["psds"]
    assert 0 < evaluate(reference, found, settings=settings)["psds"] == pytest.approx(expected)


def test_overlapping_events_give_their_best_confidence():
    events = event_table([("a", 2, 6, "x", 0.9), ("a", 1, 4, "x", 0.3)], confidence=True)
    scores = scores_from_events(events, {"a": 10, "b": 5}, ["w", "x"])
    assert scores["a"].times.tolist() == [0, 1, 2, 4, 6, 10]
    assert scores["a"].values.T.tolist() == [[0] * 5, [0, 0.3, 0.9, 0.9, 0]]
    assert scores["b"].values.tolist() == [[0, 0]]


def test_400_classes_take_little_memory():
    reference, scores = random_case(0, classes=[f"c{n}" for n in range(400)], levels=10**6)
    evaluate(*random_case(0)[:1], scores=random_case(0)[1])  # Loads the compiled code.
    tracemalloc.start()
    results = evaluate(reference, scores=scores, settings=Settings(psds={"psds2": PSDS2}))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0 < results["psds2"] < 1
    assert peak < 30e6  # A count per threshold and pair of classes would take 400 MB.


def test_faulty_scores_are_refused():
    reference, scores = random_case(0)
    scores["1.wav"].values[3, 1] = np.nan
    with pytest.raises(UserError, match="'b' hold NaN"):
        evaluate(reference, scores=scores)
    scores["1.wav"] = FrameScores(np.arange(3.0), np.zeros((3, 3)))
    with pytest.raises(UserError, match=r"shape \(3, 3\)"):
        evaluate(reference, scores=scores)
    del scores["1.wav"]
    with pytest.raises(UserError, match="no scores for the recording '1"):
        evaluate(reference, scores=scores)
