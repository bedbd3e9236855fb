import numpy as np
import pandas as pd
import pytest
from scoring.cases import random_case
from sklearn import metrics

from sed.errors import UserError
from sed.events import event_table
from sed.scoring import (
    Reference,
    Settings,
    detection_map,
    evaluate,
    event_counts,
    events_from_scores,
    recognition_metrics,
)
from sed.scoring.curves import collar_curve
from sed.scoring.evaluation import add_candidates, fill_scorecard
from sed.scoring.scorecard import Scorecard

TRUTH = event_table([("a", 1, 3, "dog"), ("a", 5, 6, "cat")])
REFERENCE = Reference(TRUTH, {"a": 10, "quiet": 10}, ["cat", "dog"])


def figures(results):
    return {name: value for name, value in results.items() if isinstance(value, float)}


def test_a_class_never_detected_counts_as_zero():
    results = evaluate(REFERENCE, TRUTH[:1])
    for family in "event", "segment", "intersection", "tagging":
        assert results[f"{family}_f1"] == results[f"{family}_precision"] == 0.5


def test_a_detection_in_an_event_free_clip_is_false():
    found = pd.concat([TRUTH, event_table([("quiet", 1, 3, "dog")])])
    assert event_counts(REFERENCE, found).tolist() == [[[1, 0, 0]] * 2, [[0, 0, 0], [0, 1, 0]]]
    assert evaluate(REFERENCE, found)["event_f1_micro"] == 0.8


def test_no_detections_give_finite_zeros():
    nothing = event_table(confidence=True)
    results = figures(evaluate(REFERENCE, nothing, candidates=nothing, bootstrap=5))
    assert {"psds1", "psds2", "event_f1", "detection_map"} <= set(results)
    del results["tagging_map"]  # Of a list of ties, it is the share of tagged clips.
    assert results == {name: float("error_rate" in name) for name in results}


def test_a_class_without_events_is_left_out_of_macro_averages_only():
    reference = Reference(TRUTH, REFERENCE.durations, ["cat", "dog", "owl"])
    found = pd.concat([TRUTH, event_table([("a", 8, 9, "owl")])]).assign(confidence=1.0)
    results = evaluate(reference, found)
    assert (results["event_f1"], results["psds2"], results["event_f1_micro"]) == (1, 1, 0.8)
    assert results["per_class"]["owl"] == {
        "events": 0,
        "detections": 1,
        "false_alarms_per_hour": 180,
    }
    assert "owl" in results["notes"][0]


def test_the_matching_is_the_largest_and_not_the_first_found():
    truth = event_table([("a", 1.0, 2, "dog"), ("a", 0.8, 2, "dog")])
    found = event_table([("a", 0.9, 2, "dog"), ("a", 1.1, 2, "dog")])
    reference = Reference(truth, {"a": 5}, ["dog"])
    assert event_counts(reference, found).tolist() == [[[2, 0, 0]]]
    assert "1 fewer reference events" in " ".join(evaluate(reference, found)["notes"])


def test_events_outside_the_reference_are_refused():
    with pytest.raises(UserError, match="no recording 'b'"):
        evaluate(REFERENCE, event_table([("b", 1, 2, "dog")]))


def plain_detection_map(truth, found):
    precisions = []
    for least in 0.1, 0.2, 0.3, 0.4, 0.5:
        for label, own in truth.groupby("event_label"):
            free, hits = own.to_numpy().tolist(), []
            ranked = found[found["event_label"] == label].sort_values("confidence")[::-1]
            for name, onset, offset, *_ in ranked.to_numpy():
                ious = [
                    (min(offset, e[2]) - max(onset, e[1])) / (max(offset, e[2]) - min(onset, e[1]))
                    if e[0] == name
                    else 0
                    for e in free
                ]
                hits.append(max(ious, default=0) >= least)
                if hits[-1]:
                    del free[np.argmax(ious)]
            precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
            precisions.append(sum(precision[n:].max() for n in np.flatnonzero(hits)) / len(own))
    return np.mean(precisions)


def with_candidates(seed):
    reference, scores = random_case(seed)
    found = pd.concat([events_from_scores(scores, reference.classes, t) for t in (0.3, 0.6)])
    random = np.random.default_rng(seed)
    jitter, confidence = random.random((2, len(found)))
    return (
        reference,
        scores,
        found.assign(offset=found["offset"] + jitter / 9, confidence=confidence),
    )


@pytest.mark.parametrize("seed", range(3))
def test_detection_map_follows_its_definition(seed):
    reference, _, found = with_candidates(seed)
    truth = reference.events
    assert detection_map(reference, found) == pytest.approx(plain_detection_map(truth, found))
    assert detection_map(reference, found, ["b"]) == pytest.approx(
        plain_detection_map(truth[truth["event_label"] != "b"], found)
    )


@pytest.mark.filterwarnings("ignore:y_pred contains")
def test_recognition_agrees_with_scikit_learn():
    random = np.random.default_rng(0)
    labels = random.integers(7, size=200)  # The last of eight classes never occurs.
    probabilities = random.random((200, 8)) + 0.4 * np.eye(8)[labels]
    results = recognition_metrics(labels, probabilities)
    for top in 1, 5:
        expected = metrics.top_k_accuracy_score(labels, probabilities, k=top, labels=range(8))
        assert results[f"top{top}"] == pytest.approx(expected)
    assert results["mca"] == pytest.approx(
        metrics.balanced_accuracy_score(labels, probabilities.argmax(axis=1))
    )
    tied, present = probabilities.round(1), np.eye(7)[labels]
    results = recognition_metrics(labels, tied)
    assert results["map"] == pytest.approx(metrics.average_precision_score(present, tied[:, :7]))
    assert results["mauc"] == pytest.approx(metrics.roc_auc_score(present, tied[:, :7]))


def test_the_challenge_score_counts_a_finding_only_under_its_own_class():
    labels, guesses = [1] * 4 + [0] * 3 + [2] * 2, [1, 1, 1, 0, 0, 2, 1, 2, 0]
    results = recognition_metrics(np.array(labels), np.eye(3)[guesses], normal=1)
    se, sp = 2 / 5, 3 / 4
    assert (results["sensitivity"], results["specificity"]) == (se, sp)
    assert results["challenge_score"] == pytest.approx(
        ((se + sp) / 2 + 2 * se * sp / (se + sp)) / 2
    )


def test_tagging_agrees_with_scikit_learn():
    reference, scores = random_case(0, clips=30)
    results = evaluate(reference, scores=scores, settings=Settings(threshold=0.65))
    peaks = np.array([scores[name].values.max(axis=0) for name in reference.recordings])
    present = reference.spans.total() > 0
    f1 = metrics.f1_score(present, peaks > 0.65, average="macro")
    assert results["tagging_f1"] == pytest.approx(f1)
    assert results["tagging_map"] == pytest.approx(metrics.average_precision_score(present, peaks))


def test_a_resample_scores_like_the_set_that_it_draws():
    reference, scores, found = with_candidates(2)
    card = Scorecard(len(reference.recordings), reference.classes, resamples=2)
    fill_scorecard(card, reference, Settings(), found, scores)
    add_candidates(card, reference, found, ())
    for row in 1, 2:
        drawn = {f"{n}": name for n, name in enumerate(np.repeat(list(scores), card.weights[row]))}
        truth, events = (
            pd.concat(t[t["filename"] == name].assign(filename=n) for n, name in drawn.items())
            for t in (reference.events, found)
        )
        copy = Reference(truth, dict.fromkeys(drawn, 300.0), reference.classes)
        expected = figures(evaluate(copy, events, {n: scores[name] for n, name in drawn.items()}))
        del expected["psds2"]  # Resamples keep the whole set's price of a cross-trigger.
        # And their curves are read at 100 rates.
        assert card.values["psds1"][row] == pytest.approx(expected.pop("psds1"), abs=0.005)
        assert {name: card.values[name][row] for name in expected} == pytest.approx(expected)
        assert card.values["detection_map"][row] == pytest.approx(
            detection_map(copy, events), abs=0.02
        )


def test_intervals_hold_the_score_and_narrow_with_more_recordings():
    widths = []
    for clips in 20, 320:
        reference, scores = random_case(0, clips=clips)
        results = evaluate(reference, scores=scores, bootstrap=200)
        for metric in "psds1", "psds2", "event_f1":
            low, high = results["intervals"][metric]
            assert low < results[metric] < high
        widths.append(high - low)
    assert 2.5 < widths[0] / widths[1] < 6


@pytest.mark.parametrize("seed", range(3))
def test_counts_at_many_thresholds_are_those_of_each(seed):
    reference, scores = random_case(seed, classes="abcd")
    thresholds = np.random.default_rng(seed).integers(-1, 9, (12, 4)) / 8
    detections = (events_from_scores(scores, reference.classes, row) for row in thresholds)
    expected = np.array([event_counts(reference, found).sum(axis=0) for found in detections])
    assert expected[..., 0].any()
    assert collar_curve(reference, scores, thresholds).counts.tolist() == expected.tolist()
