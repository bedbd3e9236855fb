from functools import cache

import numpy as np
import pytest
from scipy.special import expit
from scoring.cases import random_case
from support import export, train

from sed.config import Decoding
from sed.errors import UserError
from sed.events import event_table
from sed.experiment.tuning import tune_for_purpose
from sed.runtime.model_card import ModelCard
from sed.runtime.outputs import Outputs
from sed.runtime.postprocessing import PostProcessing, Rule
from sed.scoring import (
    FrameScores,
    Reference,
    Settings,
    choose_thresholds,
    evaluate,
    events_from_scores,
    threshold_curves,
)


@cache
def site(seed, classes, clips=60):
    """Clips of a minute, some noisier than others. Every class is a trial of its own."""
    random, rows, scores = np.random.default_rng(seed), [], {}
    names = [f"c{number}" for number in range(classes)]
    for clip in map(str, range(clips)):
        logits = np.full((60, classes), -9.0)
        logits[::2] = random.normal(-3, 1, (30, classes)) + random.normal(0, 0.6, classes)
        for second, label in np.argwhere(random.random((30, classes)) < 0.04) * [2, 1]:
            rows.append((clip, second, second + 1, names[label]))
            logits[second, label] += 3
        scores[clip] = FrameScores(np.arange(61.0), expit(logits))
    return Reference(event_table(rows), dict.fromkeys(scores, 60.0), names), scores


@pytest.mark.parametrize("threshold", [0.2, 0.5, 0.625, 0.8])
def test_the_curves_are_the_intersection_scores_at_each_threshold(threshold):
    reference, scores = random_case(0)
    scores = {
        name: FrameScores(1.00001 * t.times, t.values) for name, t in scores.items()
    }  # No ties.
    curves = threshold_curves(reference, scores).set_index(["event_label", "threshold"])
    results = evaluate(reference, scores=scores, settings=Settings(threshold=threshold))
    for label, expected in results["per_class"].items():
        row = curves.loc[label, threshold]
        assert row["detections"] == expected["detections"]
        assert row["recall"] == pytest.approx(expected["intersection_recall"])
        errors = expected["intersection_error_rate"] - (1 - row["recall"])
        assert row["false_alarms"] * 8 * 300 / 3600 == pytest.approx(errors * row["events"])


@pytest.mark.parametrize(
    ("figure", "wanted"), [("false_alarms", 2), ("false_alarms", 10), ("precision", 0.8)]
)
def test_new_audio_falls_within_the_stated_interval(figure, wanted):
    chosen = choose_thresholds(*site(0, 200), **{figure: wanted})
    assert (chosen[figure] >= wanted if figure == "precision" else chosen[figure] <= wanted).all()
    curves = threshold_curves(*site(1, 200)).set_index(["event_label", "threshold"])
    seen = curves.loc[list(chosen["threshold"].items()), figure].to_numpy()
    assert np.mean((chosen["low"] <= seen) & (seen <= chosen["high"])) >= 0.9
    assert np.median(seen) == pytest.approx(wanted, rel=0.3, abs=1.1 * (figure != "precision"))
    assert np.median(chosen["high"] - chosen["low"]) < {2: 13, 10: 26, 0.8: 0.4}[wanted]


def test_one_endless_detection_is_not_taken_for_few_false_alarms():
    values = np.tile([0.1, 0.6], 50)[:, None]
    reference = Reference(event_table(), {"a": 3600.0}, ["owl"])
    scores = {"a": FrameScores(np.linspace(0, 3600, 101), values)}
    assert len(events_from_scores(scores, ["owl"], 0.05)) == 1
    assert choose_thresholds(reference, scores, false_alarms=5)["threshold"]["owl"] == 0.6
    # Without events, nothing speaks for the lowest threshold that the rate allows.
    for present, chosen in (None, 0.1), ({"owl": 0.4}, 0.4):
        row = choose_thresholds(reference, scores, false_alarms=100, present=present)
        assert row["threshold"]["owl"] == chosen


def test_a_class_that_cannot_reach_the_precision_keeps_its_threshold(caplog):
    reference, scores = site(0, 2)
    reference = Reference(
        reference.events.query("event_label == 'c0'"), reference.durations, ["c0", "c1"]
    )
    outputs = {name: Outputs(t.values, None, t.values.max(axis=0)) for name, t in scores.items()}
    rules = PostProcessing(dict.fromkeys(reference.classes, Rule(0.123, "median", 0.0)))
    tuned, chosen = tune_for_purpose(rules, Decoding(target_precision=0.9), outputs, reference, 1.0)
    assert tuned.thresholds.tolist() == [chosen["c0"]["threshold"], 0.123] and "c1" in caplog.text
    assert chosen["c0"]["low"] < 0.9 <= chosen["c0"]["precision"]
    assert tune_for_purpose(rules, Decoding(), outputs, reference, 1.0) == (rules, {})
    with pytest.raises(UserError, match="one purpose"):
        choose_thresholds(reference, scores)


def test_stage_5_sets_thresholds_for_a_target(tone_corpus, tmp_path):
    train(tone_corpus, tmp_path)
    card = ModelCard.read(export(tone_corpus, tmp_path, target_false_alarms=10))
    expected = card.provenance["thresholds"]
    assert card.postprocessing.thresholds.tolist() == [
        own["threshold"] for own in expected.values()
    ]
    assert all(own["false_alarms"] <= 10 < own["high"] for own in expected.values())
