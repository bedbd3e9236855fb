"""Several models as one: in Python, and as an experiment."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
import soxr
from scipy.special import expit, logit
from support import DIFFSED, RATE, ROOT, folders, tones, words
from untrained import untrained_model

import sed
from sed.cli.main import run_command
from sed.data.store import AudioStore
from sed.errors import UserError
from sed.experiment.leakage import DataHistory
from sed.experiment.sets import cache_for, predict_set
from sed.formats.datadir import read_data_folder, write_data_folder
from sed.runtime.detector import whole
from sed.runtime.model_card import ModelCard
from sed.runtime.postprocessing import PostProcessing, Rule

CLASSES = ["low", "high hum"]
EVENTS = [(0.3, 1.4, "low"), (1.0, 2.0, "high hum")]
BASE = {"sample_rate": RATE, "window_seconds": 2.56}


def with_rules(model, rules):
    card = ModelCard.read(model)
    replace(card, classes=tuple(rules), postprocessing=PostProcessing(rules)).write(model)
    return model


def test_logits_are_averaged_across_rates_frames_windows_orders_and_kinds(tmp_path):
    rule = Rule(0.5, "median", 0)
    models = [
        untrained_model(tmp_path / "a", **BASE | {"sample_rate": 2 * RATE}),
        untrained_model(tmp_path / "b", **BASE | {"window_seconds": 1.28, "frame_seconds": 0.04}),
        untrained_model(tmp_path / "c", **BASE | DIFFSED),
    ]
    with_rules(models[1], {"High_hum": rule, "low": rule})
    sound = soxr.resample(tones(EVENTS, 2.4), RATE, 2 * RATE)
    a, b, c = (sed.load(model).scores(sound, 2 * RATE) for model in models)
    logits = [
        logit(a[CLASSES].to_numpy()).repeat(2, axis=0),
        logit(b[["low", "High_hum"]].to_numpy()),
        logit(c[CLASSES].to_numpy().clip(0.005)).repeat(2, axis=0),
    ]
    found = sed.load(models).scores(sound, 2 * RATE)
    assert list(found.columns[3:]) == CLASSES
    np.testing.assert_allclose(found[CLASSES], expit(np.mean(logits, axis=0)), atol=1e-4)


def test_segments_are_named_by_the_mean_log_probability(tmp_path):
    tasks = {"tasks": ["detection", "recognition"]}
    models = [
        untrained_model(tmp_path / c, **BASE, **tasks, context=c) for c in ("gru", "relative")
    ]
    a, b, both = (
        (p := sed.load(given).predictor).recognise(p.windows([tones(EVENTS, 2.4)]))
        for given in (*models, models)
    )
    np.testing.assert_allclose(both, np.sqrt(a * b) / np.sqrt(a * b).sum(), atol=1e-5)


def test_a_model_with_itself_is_that_model_also_in_long_and_live_audio(tone_model):
    sound = np.concatenate([tones(EVENTS, 5), np.zeros(6 * RATE, np.float32), tones(EVENTS, 2.1)])
    expected, twice = sed.load(tone_model).detect(sound, RATE), sed.load([tone_model] * 2)
    assert len(expected) >= 4
    pd.testing.assert_frame_equal(twice.detect(sound, RATE), expected, atol=2e-4)
    stream = twice.stream(RATE)
    live = pd.concat([stream.push(sound), stream.flush()])
    assert sorted(live["onset"]) == sorted(expected["onset"])


def test_untuned_rules_come_from_the_members_and_classes_must_agree(tmp_path):
    models = [
        with_rules(untrained_model(tmp_path / str(n), **BASE), {"low": rule, other: rule})
        for n, (rule, other) in enumerate(
            [
                (Rule(0.1, "median", 0.9), "x"),
                (Rule(0.9, "median", 0.1), "x"),
                (Rule(0.5, "median", 0.3), "y"),
            ]
        )
    ]
    assert sed.load(models, classes=["low"]).postprocessing.by_class == {
        "low": Rule(0.5, "median", 0.3)
    }
    with pytest.raises(UserError, match="has no class y"):
        sed.load(models)


@pytest.fixture(scope="module")
def experiment(tone_corpus, tone_model, tmp_path_factory):
    """Stages 5 to 7 of the tone model and a barely trained one of another sample rate."""
    root = tmp_path_factory.mktemp("ensemble")
    shutil.copytree(tone_corpus / "data", root / "data")
    shutil.copytree(tone_corpus / "dump", root / "dump")
    shutil.copytree(tone_model, root / "first one")
    untrained_model(root / "second", **BASE | {"sample_rate": 2 * RATE})
    models = ["--model", str(root / "first one"), "--model", str(root / "second")]
    where = words(exp=root / "exp/ensemble", **folders(root))
    run_command(["tune", *models, *where, "--tune", "thresholds", "median", "--output", "events"])
    with patch("sed.experiment.robustness.WINDOWS", 2):
        run_command(["decode", *models, *where, "--sets", "test"])
    run_command(["report", *where[:4], "--sets", "test", "--bootstrap", "10"])
    return root


def test_a_recipe_hands_its_models_to_the_right_stages(tmp_path):
    python = tmp_path / "python"
    python.write_text(
        f'#!/bin/sh\nprintf "%s|" "$@" >>"{tmp_path}/calls"\necho >>"{tmp_path}/calls"\n'
    )
    python.chmod(0o755)

    def calls(*options):
        (tmp_path / "calls").write_text("")
        where = words(python=python, expdir="exp", dumpdir="dump", nj=1, ngpu=0, rehearse="false")
        subprocess.run(
            [ROOT / "egs/demo/jitter/run.sh", *where, *options], cwd=tmp_path, check=True
        )
        lines = (tmp_path / "calls").read_text().splitlines()
        return {line.split("|")[2]: line for line in lines if line.startswith("-m|sed|")}

    found = calls("--stage", "1", "--ensemble", "'a b/model' yamnet")
    assert list(found) == ["tune", "decode", "report"]
    for command in "tune", "decode":
        assert f"|--model|{tmp_path}/a b/model|--model|yamnet|" in found[command]
        assert f"|--exp|{tmp_path}/exp/ensemble|" in found[command]
    found = calls("--stage", "4", "--stop_stage", "4", "--teachers", """'a "b"/model' /c""")
    assert f'|--teachers|{tmp_path}/a "b"/model|/c|' in found["train"]


def test_an_ensemble_is_tuned_decoded_and_scored_like_any_model(experiment, tone_model):
    exp = experiment / "exp/ensemble"
    results = json.loads((exp / "results.json").read_text())["test"]
    assert results["event_f1"] > 0.5
    assert results["provenance"]["tuned_on"] == "dev"
    assert str(experiment / "first one") in (exp / "RESULTS.md").read_text().replace("\\", "")
    folder = read_data_folder(experiment / "data/test")
    found = sed.load(exp / "model").detect([source.path for source in folder.audio.values()])
    decoded = pd.read_csv(exp / "decode/test/events.tsv", sep="\t")
    pd.testing.assert_frame_equal(found.iloc[:, 1:], decoded.iloc[:, 1:], atol=1e-3)
    assert (
        DataHistory.read([exp / "model"]).sets["train"]
        == DataHistory.read([tone_model]).sets["train"]
    )


def test_stage_6_takes_models_and_refuses_what_a_member_was_trained_on(experiment, tone_model):
    exp, data = experiment / "exp/untuned", experiment / "data"
    write_data_folder(replace(read_data_folder(data / "train"), path=data / "leaky"))
    models = ["--model", str(experiment / "second"), "--model", str(tone_model)]
    with pytest.raises(UserError, match="were in train"):
        run_command(["decode", *models, *words(exp=exp, sets="leaky", **folders(experiment))])
    assert ModelCard.read(exp / "model").members == 2
    with pytest.raises(UserError, match="new --tag"):
        run_command(["tune", *models, *words(exp=tone_model.parent, **folders(experiment))])


def test_members_that_share_cached_features_give_what_detect_gives(tone_corpus, tmp_path):
    models = [
        untrained_model(tmp_path / "a", **BASE),
        untrained_model(tmp_path / "b", **BASE | DIFFSED),
    ]
    detector, folder = sed.load(models, "cpu"), read_data_folder(tone_corpus / "data/dev")
    store = AudioStore(folder, tone_corpus / "dump", RATE)
    expected = {piece.name: piece.outputs for piece in whole(detector.outputs(folder.audio))}
    cache = cache_for(detector.predictor, store)
    assert len(cache.members) == 2
    for name, outputs in predict_set(detector.predictor, store, cache):
        np.testing.assert_allclose(outputs.frames, expected[name].frames, atol=1e-4)


def test_a_stored_ensemble_joins_another_and_detects_without_torch(
    tone_corpus, tone_model, tmp_path
):
    models = ["--model", str(tone_model)] * 2
    run_command(["tune", *models, *words(exp=tmp_path / "exp", **folders(tone_corpus))])
    audio = next(iter(read_data_folder(tone_corpus / "data/test").audio.values())).path
    script = (
        "import sys, sed; found = sed.load(sys.argv[1:3], 'cpu').detect(sys.argv[3]);"
        "assert len(found) and 'torch' not in sys.modules"
    )
    subprocess.run(
        [sys.executable, "-c", script, tmp_path / "exp/model", tone_model, audio], check=True
    )
