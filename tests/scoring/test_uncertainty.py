"""Intervals, cautions and the trivial detector."""

import runpy
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scoring.cases import ROOT, random_case

from sed.events import event_table
from sed.scoring import PsdsSettings, Reference, Settings, evaluate, recognition_metrics
from sed.scoring.bootstrap import paired_interval
from sed.scoring.trivial import trivial_recognition

simulation = runpy.run_path(str(ROOT / "benchmarks" / "intervals.py"))


@cache
def world_and_large_set(events, varied):
    world = simulation["World"](100, events, varied)
    return world, simulation["large_set"](world, 800 * events)


@pytest.mark.parametrize(
    ("classes", "events", "varied", "sets", "widest"),
    [(10, 3, True, 16, 0.9), (40, 10, False, 10, 0.3), (400, 10, False, 2, 0.2)],
)
def test_intervals_hold_the_true_value_and_the_estimate(classes, events, varied, sets, widest):
    outcomes = simulation["trials"](*world_and_large_set(events, varied), classes, sets, 100)
    for own in outcomes.values():
        low, _, estimate, high = own.T
        assert (low <= estimate).all() and (estimate <= high).all()
        assert simulation["coverage"](own) >= 0.9 - 1 / sets
    assert np.mean([simulation["coverage"](own) for own in outcomes.values()]) >= 0.9
    low, true, estimate, high = outcomes[simulation["ONE"], "psds1"].mean(axis=0)
    assert true - estimate > 0.05 and high - low < widest


def perfect(clips, seconds, speech):
    truth = event_table((f"{n}", 0, speech, "speech") for n in range(clips))
    reference = Reference(truth, {f"{n}": seconds for n in range(clips)}, ["speech"])
    return evaluate(reference, truth.assign(confidence=0.9), bootstrap=50)


def test_a_perfect_score_on_a_tiny_set_is_put_in_its_place():
    results = perfect(clips=4, seconds=9.5, speech=9)
    exact = stats.binomtest(4, 4).proportion_ci()
    assert results["psds1"] == 1 and results["intervals"]["psds1"] == pytest.approx(exact)
    assert results["intervals"]["event_error_rate"] == pytest.approx([0, 1 - exact.low])
    assert results["too_small"]["psds1"] == ["few recordings", "few events", "little audio"]
    assert any("in 38 s" in note and "95 an hour" in note for note in results["notes"])
    assert results["trivial"]["segment_f1"] == pytest.approx(18 / 19)


def test_only_the_metrics_that_a_set_is_too_small_for_say_so():
    assert list(perfect(30, 1.0, 0.5)["too_small"]) == ["psds1", "psds2"]
    results = perfect(30, 20.0, 0.5)
    assert not results["too_small"] and not results["notes"]


@pytest.mark.parametrize("seed", range(3))
def test_the_trivial_scores_are_those_of_a_detector_that_is_always_on(seed):
    reference, _ = random_case(seed, clips=12, frames=25, seconds=2.5)
    classes = [*reference.classes, "absent"]
    whole = event_table([("0.wav", 0, 2.5, "a")])
    reference = Reference(pd.concat([whole, reference.events]), reference.durations, classes)
    always = event_table(
        ((name, 0, 2.5, label, 1) for name, label in product(reference.recordings, classes)),
        confidence=True,
    )
    lenient = {"psds": PsdsSettings(0.3, 0.3, 0.3, 0.5, 0.5, 5000.0)}
    results = evaluate(reference, always, candidates=always, settings=Settings(psds=lenient))
    trivial = results["trivial"]
    # The order of tied detections is arbitrary, and the envelope takes the best of it.
    assert 0 < trivial.pop("detection_map") <= results["detection_map"]
    assert set(trivial) == {"psds", "event_f1", "segment_f1", "tagging_f1", "tagging_map"}
    assert trivial == pytest.approx({name: results[name] for name in trivial})
    assert min(trivial.values()) > 0


def test_the_trivial_recogniser_names_the_commonest_classes():
    labels = np.repeat(np.arange(7), [3, 9, 1, 2, 5, 4, 6])
    priors = np.tile(np.bincount(labels), (len(labels), 1))
    expected = recognition_metrics(labels, priors)
    assert trivial_recognition(np.eye(7, dtype=bool)[labels]) == pytest.approx(expected)


def test_the_luck_of_seeds_gets_welchs_interval():
    scores = [0.50, 0.56, 0.51], [0.40, 0.41, 0.47, 0.42]
    system, baseline = (np.tile(np.reshape(own, (-1, 1, 1)), (1, 2, 11)) for own in scores)
    expected = stats.ttest_ind(*scores, equal_var=False).confidence_interval()
    assert paired_interval(system, baseline, 100) == pytest.approx(expected)
