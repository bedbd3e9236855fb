"""A threshold that `evaluate` states gives the stated figure when it is typed back."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from audioset import SHARED, needs_vectors
from meter import Meter, meter_model
from recordings import saved
from support import RATE, tones

import sed.loading
from sed.cli.main import run_command

YAMNET = pytest.param("yamnet", marks=needs_vectors)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("site").mkdir()

    def run(line):
        capsys.readouterr()
        run_command(line.split())
        return capsys.readouterr().out

    return run


@pytest.fixture
def model(request, tmp_path, monkeypatch):
    if request.param == "trained":
        return request.getfixturevalue("tone_model")
    if request.param == "yamnet":
        monkeypatch.setenv("SED_WEIGHTS", str(SHARED / "weights"))
        monkeypatch.setattr("sed.models.onnx_export.add_graph", lambda folder: None)  # It is slow.
        return "yamnet"
    monkeypatch.setattr(sed.loading, "open_backend", lambda *_: Meter())
    return meter_model(tmp_path / "meter", request.param)


def record(gains, pitches=("low",)):
    """A tone every 2.4 s, at each gain. Returns their times."""
    times = [(2.4 * n + 0.48, 2.4 * n + 1.6) for n in range(len(gains))]
    sound = tones([], 2.4 * len(gains))
    for n, (gain, edges) in enumerate(zip(gains, times, strict=True)):
        tone = tones([(*edges, pitches[n % len(pitches)])], 2.4 * len(gains))
        sound += gain * (tone - tones([], 2.4 * len(gains)))
    saved("site/a.wav", sound, RATE)
    return times


@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("model", ["boxes", "events", "trained", YAMNET], indirect=True)
def test_a_threshold_from_the_report_gives_its_figures(run, model, mapped):
    theirs = ["Beep, bleep", "Sine wave", "Dial tone"] if model == "yamnet" else ["low", "high hum"]
    name, options = theirs[0].replace(" ", "_"), f"--model {model}"
    if mapped:
        Path("map.tsv").write_text("theirs\tmine\n" + "".join(f"{c}\ttone\n" for c in theirs))
        name, options = "tone", f"{options} --class_map map.tsv"
    times = record([1, 0.9, 0.3, 0.5, 0.1, 0.7, 0.6, 0.03], ("low", "low", "high hum"))
    rows = "".join(f"a.wav\t{on}\t{off}\t{name}\n" for on, off in times[::3])
    Path("labels.tsv").write_text(f"filename\tonset\toffset\tevent_label\n{rows}")
    Path("seconds.tsv").write_text("filename\tduration\na.wav\t19.2\n")
    evaluate = f"evaluate {options} site --labels labels.tsv --bootstrap 2 --json"
    run(f"{evaluate} --out out")
    curve = pd.read_csv("out/thresholds.tsv", sep="\t").query("event_label == @name")
    steps = curve[curve["detections"] > 0].drop_duplicates("false_alarms_per_hour")
    assert len(steps) > 1
    for row in steps.iloc[[len(steps) // 2 - 1, -1]].itertuples():
        given = f"--threshold {name}={row.threshold}"
        again = json.loads(run(f"{evaluate} {given}"))
        assert again["protocol"]["thresholds"][name] == row.threshold
        Path("found.tsv").write_text(run(f"detect {options} {given} site --classes {name}"))
        scored = run("score --ref labels.tsv --events found.tsv --durations seconds.tsv --json")
        for results in again, json.loads(scored):
            own = results["per_class"][name]
            assert own["false_alarms_per_hour"] == pytest.approx(row.false_alarms_per_hour, abs=0.1)
            assert own["intersection_recall"] == pytest.approx(row.recall, abs=1e-3)


@pytest.mark.parametrize("model", ["boxes"], indirect=True)
def test_verdicts_set_the_threshold_for_a_precision(run, model):
    record(np.linspace(1, 0.3, 24))
    options = f"--model {model} site --threshold 0.2"
    run(f"detect {options} --out found.tsv")
    found = pd.read_csv("found.tsv", sep="\t")
    verdicts = np.where(found["confidence"] > 0.6, "accept", "reject")
    found.assign(verdict=verdicts)[::2].to_csv("review.tsv", sep="\t", index=False)
    printed = run(f"evaluate {options} --labels review.tsv --target_precision 0.95 --out t --json")
    chosen = json.loads(printed)["thresholds"]["low"]
    assert 0.55 < chosen["threshold"] < 0.68 and chosen["low"] < chosen["precision"] == 1
    run("detect --model t/model site --out tuned.tsv")
    tuned = pd.read_csv("tuned.tsv", sep="\t")
    assert len(tuned) == chosen["detections"] > 8 and tuned["confidence"].min() > 0.6


@pytest.mark.parametrize("model", ["median"], indirect=True)
def test_a_class_that_cannot_meet_the_rate_is_said_to_be_switched_off(
    run, model, caplog, monkeypatch
):
    heard = Meter._window
    monkeypatch.setattr(Meter, "_window", lambda *a: [(2 * x).clip(0, 1) for x in heard(*a)])
    record([1, 1])
    printed = run(
        f"evaluate --model {model} site --without_labels no_events --target_false_alarms 9"
    )
    assert "switched off" in printed and "meets the target: low" in caplog.text
