import logging
import re
import shutil

import numpy as np
import pytest
from reporting.experiments import (
    CLASSES,
    report,
    write_experiment,
    write_model,
    write_probabilities,
)
from scoring.cases import OFFICIAL_PYTHON, needs_official

from sed.errors import UserError
from sed.events import event_table
from sed.experiment.decoded import robustness_figures
from sed.reporting import official
from sed.reporting.page import detection_confusion
from sed.scoring import Reference, detection_map, evaluate


@pytest.fixture
def exp(tmp_path):
    return tmp_path / "exp" / "small"


@pytest.fixture
def data(tmp_path):
    return tmp_path / "data"


@pytest.fixture(autouse=True)
def few_operating_points(monkeypatch):
    monkeypatch.setattr(official, "THRESHOLDS", [0.3, 0.5, 0.7])


def test_every_decoded_file_is_scored(exp, data, capsys):
    reference, events = write_experiment(exp, data, unscored_classes=CLASSES[:1])
    decoded, tags = exp / "decode" / "test", reference.spans.total() > 0
    shutil.copy(decoded / "events.tsv", decoded / "candidates.tsv")
    write_probabilities(decoded / "tags.tsv", "filename", reference.recordings, tags * 1, CLASSES)
    results = report(exp, data)
    assert results["event_f1"] == evaluate(reference, events)["event_f1"] > 0
    assert results["detection_map"] == pytest.approx(detection_map(reference, events, CLASSES[:1]))
    assert results["tagging_f1"] < results["tagging_head_f1"] == results["tagging_map"] == 1
    assert results["protocol"]["psds_kind"] == "exact" and results["provenance"]["seed"] == 7
    assert f"{results['event_f1']:.4f}" in capsys.readouterr().out
    markdown = (exp / "RESULTS.md").read_text()
    assert f"{100 * results['segment_recall']:.2f}" in markdown
    assert "<script>" not in markdown and r"\_dog \|" in markdown


def test_unchanged_inputs_are_skipped_and_changed_ones_are_not(exp, data, caplog):
    caplog.set_level(logging.INFO, "sed")
    _, events = write_experiment(exp, data)
    first = report(exp, data)
    assert "skipped" not in caplog.text
    assert report(exp, data) == first and "skipped" in caplog.text
    (exp / "report.html").unlink()
    assert report(exp, data) == first and (exp / "report.html").exists()
    events[:0].to_csv(exp / "decode" / "test" / "events.tsv", sep="\t", index=False)
    assert report(exp, data)["event_f1"] == 0


def test_every_result_carries_its_caveats(exp, data, capsys):
    write_experiment(exp, data, missing=("gone1.wav", "gone2.wav"))
    quiet = {"seconds": 600.0, "false_alarms_per_hour": 18.0, "marked": 0.025}
    write_model(exp, CLASSES, selected_on="test")
    (stamp := robustness_figures(exp)).notes["event_free"] = quiet
    stamp.save([])
    (data / "noise.wav").unlink()
    assert report(exp, data)["event_free"] == quiet
    texts = [(exp / name).read_text() for name in ("results.json", "RESULTS.md", "report.html")]
    for text in *texts, capsys.readouterr().out:
        assert "Covers 8 of 10" in text and "was selected on test" in text
    assert "No audio" in texts[2]
    assert all("18 false alarms an hour and marks 2.5%" in text for text in texts[1:])


def test_a_small_set_says_so_beside_its_figures_and_the_trivial_ones(exp, data, capsys):
    write_experiment(exp, data)
    results = report(exp, data)
    assert results["too_small"]["psds1"] == ["few recordings", "few events", "little audio"]
    markdown, page = ((exp / name).read_text() for name in ("RESULTS.md", "report.html"))
    assert f"| {results['psds1']:.3f} † " in markdown
    printed = capsys.readouterr().out
    for text in markdown, printed:
        assert re.search(rf"Segment F1 .*†.*{results['trivial']['segment_f1']:.4f}", text)
    assert f"Trivial: {results['trivial']['segment_f1']:.3f}" in page
    assert all(text.count("too small") == 1 for text in (markdown, printed, page))
    assert "Event P" in markdown and "Event P" not in printed


def test_a_set_with_tags_gets_tagging_metrics_only(exp, data):
    write_experiment(exp, data, events=None, tags={"1.wav": CLASSES[:2], "2.wav": CLASSES[1:]})
    results = report(exp, data)
    assert 0 < results["tagging_f1"] < 1 and not {"event_f1", "psds1"} & set(results)


def test_a_set_without_labels_is_skipped(exp, data):
    write_experiment(exp, data, events=None)
    assert report(exp, data) is None
    assert "test has no labels" in (exp / "RESULTS.md").read_text()


def test_a_recognition_model_gets_recognition_metrics_only(exp, data):
    classes = tuple(f"class{number}" for number in range(44))
    segments = event_table([(f"{n}.wav", 1, 2, classes[n]) for n in range(4)])
    write_experiment(exp, data, classes, segments=segments.assign(segment=list("wxyz")))
    decoded = exp / "decode" / "test"
    shutil.rmtree(decoded / "scores")
    (decoded / "events.tsv").unlink()
    guesses = np.eye(44)[[40, 2, 1, 0]]
    write_probabilities(decoded / "segments.tsv", "segment", list("zyxw"), guesses, classes)
    results = report(exp, data)
    assert results["top1"] == results["mca"] == 0.75 and "event_f1" not in results
    assert "segment z, taken for class40" in (exp / "report.html").read_text()


@pytest.mark.parametrize(("gone", "stage"), [("model/model.json", 5), ("decode/test/done.json", 6)])
def test_a_missing_input_names_its_stage(exp, data, gone, stage):
    write_experiment(exp, data)
    (exp / gone).unlink()
    with pytest.raises(UserError, match=f"run.sh --stage {stage}"):
        report(exp, data)


@needs_official
def test_official_figures_stand_beside_ours(exp, data):
    _, events = write_experiment(exp, data, ("cat", "dog, barking", "NA"), seconds=100.0)
    deaf = events[events["event_label"] != "cat"]
    deaf.to_csv(exp / "decode" / "test" / "events.tsv", sep="\t", index=False)
    checks = report(exp, data, f"--official_python={OFFICIAL_PYTHON}")["official"]
    assert len(checks) == 10 and all(check["official"] > 0 for check in checks)
    for check in checks:
        macro = check["metric"] in ("event_f1", "segment_f1")
        assert "never detected" in check["verdict"] if macro else check["verdict"] == "agrees"
    assert "sed_scores_eval" in (exp / "RESULTS.md").read_text()


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("""echo '{"sed_scores_eval": {"psds1": 0.9, "psds2": 0.9}}'""", "disagree on PSDS1"),
        ("echo 'No module named pandas' >&2; exit 1", "pandas.*make -C tools official"),
    ],
)
def test_official_trouble_fails_after_our_results_are_written(exp, data, script, message):
    write_experiment(exp, data)
    python = data / "python"
    python.write_text(f"#!/bin/sh\n{script}\n")
    python.chmod(0o755)
    for _ in range(2):  # A failed run is not taken for a finished one.
        with pytest.raises(UserError, match=message):
            report(exp, data, f"--official_python={python}")
    assert "event_f1" in (exp / "results.json").read_text()


def test_detections_are_set_against_what_was_sounding():
    truth = event_table([("a", 0, 4, "cat"), ("a", 1, 4, "dog")])
    reference = Reference(truth, {"a": 10}, ["cat", "dog"])
    found = event_table([("a", 0, 3, "dog"), ("a", 0, 1, "dog"), ("a", 3, 9, "cat")])
    matrix = detection_confusion(reference.merged, reference.encode(found))
    assert matrix.tolist() == [[0, 1], [0, 1], [1, 0]]


@pytest.mark.parametrize("unit", [0.01, 1])
def test_clips_show_the_errors_at_their_scale_and_by_the_pages_words(exp, data, unit):
    def events(*spans):
        return event_table([("0.wav", unit * a, unit * b, "owl") for a, b in spans])

    truth = events((1, 2), (70, 71), (73, 74), (76, 77))
    write_experiment(exp, data, ("owl",), clips=1, seconds=100.0 * unit, events=truth)
    write_model(exp, ("owl",), collar=0.1 * unit)
    shutil.rmtree(exp / "decode" / "test" / "scores")
    found = events((1, 2), (70, 71), (73.3, 74), (79, 80))
    found.to_csv(exp / "decode" / "test" / "events.tsv", sep="\t", index=False)
    results, page = report(exp, data), (exp / "report.html").read_text()
    assert "2 matched, 1 with loose edges, 1 missed, 1 false alarm in all" in page
    assert results["per_class"]["owl"]["false_alarms_per_hour"] == pytest.approx(36 / unit)
    assert f"a collar of {0.1 * unit:g} s" in page
    bars = re.findall(r'class="bar \w+ (?:wrong|loose)" style="left: (\S+)%; right: (\S+)%', page)
    assert len(bars) == 4 and all(float(left) + float(right) < 98.5 for left, right in bars)
