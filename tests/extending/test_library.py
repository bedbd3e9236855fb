"""The training and decoding parts of docs/extending.md, its scripts, and folds."""

import json
import re
import runpy
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from support import RATE, ROOT, TINY, export, random_clips, tones, train, words, write_set

import sed
from sed.cli.main import run_command
from sed.config import System
from sed.errors import UserError
from sed.events import event_table
from sed.formats.datadir import read_data_folder
from sed.models import Network
from sed.objectives import block_shuffle, set_loss
from sed.preparation.build import build_sets
from sed.preparation.corpus import Corpus, Subset
from sed.scoring import FrameScores, Reference, evaluate
from sed.training.loop import Loop

PAGE = (ROOT / "docs/extending.md").read_text()
EXAMPLES = dict(re.findall(r"```python\n# (?:local/)?(\w+\.py)\n(.*?)```", PAGE, re.S))
OWN = {
    "sampler": "my_training:Crowded",
    "schedule": "my_training:OneCycle",
    "peak_at": 0.5,
    "optimiser": "torch.optim:RAdam",
    "optimiser_args": "betas=0.5,0.9",
    "postprocessing": "my_decoding:Hysteresis",
    "select_by": ["my_decoding:F2", "mpauc", "segment_error_rate_micro"],
    "max_steps": 40,
    "lr": 0.01,
    "log_steps": 1,
    "checkpoint_steps": 11,
}


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    (folder := tmp_path_factory.mktemp("recipe") / "local").mkdir()
    for name, code in EXAMPLES.items():
        (folder / name).write_text(code)
    sys.path.append(str(folder))
    yield folder
    sys.path.remove(str(folder))


@pytest.fixture(scope="module")
def exp(local, tone_corpus):
    return train(tone_corpus, local.parent / "exp", **OWN).parents[1]


def test_own_parts_set_the_rate_and_select(exp):
    rows = [json.loads(row) for row in (exp / "train/history.jsonl").read_text().splitlines()]
    assert [rows[step]["lr"] for step in (0, 10, 20)] == pytest.approx([4e-4, 5.2e-3, 1e-2])
    first, second, cost = (rows[-1][name] for name in OWN["select_by"])
    result = json.loads((exp / "train/phase.json").read_text())["result"]
    assert cost > 0 and result["score"] == pytest.approx(first + second - cost)
    assert b"peak_at: 0.5" in next(exp.glob("train/tensorboard/*")).read_bytes()


def test_own_parts_resume_exactly(exp, tone_corpus, tmp_path, monkeypatch, caplog):
    update = Loop._update
    caplog.set_level("INFO")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Loop, "_update", lambda s, b: update(s, b) if s.step < 13 else 1 / 0)
        train(tone_corpus, tmp_path, **OWN)
    resumed = train(tone_corpus, tmp_path, **OWN)
    assert "Resuming from step 11" in caplog.text
    assert resumed.read_bytes() == (exp / "train/weights.safetensors").read_bytes()


def test_an_own_filter_is_tuned_exported_and_run_only_on_trust(exp, tone_corpus):
    decoding = {"postprocessing": OWN["postprocessing"], "tune_by": "my_decoding:F2", "low": 0.3}
    model = export(tone_corpus, exp, tune=["thresholds", "median"], **decoding)
    assert [path.name for path in model.glob("code/*")] == ["my_decoding.py"]
    with pytest.raises(UserError, match="my_decoding:Hysteresis"):
        sed.load(model)
    detector, audio = sed.load(model, trust_code=True), tones([(1, 2, "low"), (4, 5, "low")], 7)
    assert isinstance(detector.network, Network)
    rule, frames = detector.postprocessing.by_class["low"], detector.scores(audio, RATE)
    assert rule.options["low"] in (0.1, 0.2, 0.4)
    above = frames["low"] > rule.options["low"]
    runs = [run for _, run in frames[above].groupby((~above).cumsum()[above])]
    expected = [
        (run["onset"].min(), run["offset"].max())
        for run in runs
        if run["low"].max() > rule.threshold
    ]
    found = detector.detect(audio, RATE).query("event_label == 'low'")
    assert expected and list(zip(found["onset"], found["offset"], strict=True)) == expected
    with pytest.raises(UserError, match="whole recordings"):
        detector.stream(RATE)


def test_the_scripts_run(local, capsys):
    assert len(EXAMPLES["pretrain.py"].splitlines()) <= 30
    runpy.run_path(str(local / "pretrain.py"))
    losses = [float(line.split()[1]) for line in capsys.readouterr().out.splitlines()]
    assert losses[-1] < losses[0] / 2
    runpy.run_path(str(local / "decoder.py"))
    assert capsys.readouterr().out == "2 50 2 2 30 2\n"


def test_a_class_keeps_the_options_of_its_base(local):
    (local / "my_mels.py").write_text(
        "from sed.config import Settings, setting\n"
        "from sed.models.encoders.spectrogram import SpectrogramEncoder\n"
        "class Mels(SpectrogramEncoder):\n"
        "    class Options(Settings):\n"
        "        gain: float = setting(1.0, 'gain')\n"
        "    def __init__(self, system):\n"
        "        super().__init__(system)\n"
        "        self.width = self.mel_bands\n"
        "    def forward(self, features, valid_mask):\n"
        "        return self.options.gain * features['mels'].mT\n"
    )
    network = Network.of(["a"], encoder="my_mels:Mels", gain=2.0, remove_background=True)
    assert network.encoder.options.remove_background and network.encoder.options.gain == 2
    assert network(torch.randn(1, 160_000)).frames.scores.shape == (1, 125, 1)


def test_misspelt_keys_and_wrong_shapes_are_errors():
    for build in System.of, lambda keys: Network.of(["a"], **keys):
        with pytest.raises(UserError, match="did you mean width"):
            build({"widht": 256})
    zeros = torch.zeros
    for call in (
        lambda: Network.of(["a"])(zeros(1, 16000)),
        lambda: block_shuffle(zeros(100)),
        lambda: set_loss(zeros(2, 5, 3), zeros(2, 5, 2), zeros(1, 1, 2), zeros(1, 1).long()),
    ):
        with pytest.raises(ValueError, match=r"batch|frames"):
            call()


def test_the_scorer_takes_tables():
    reference = Reference(event_table([("a.wav", 1, 3, "x")]), {"a.wav": 4}, ["x", "y"])
    table = pd.DataFrame({"onset": range(4), "offset": range(1, 5), "y": 0, "x": [0, 1, 0.3, 0.4]})
    arrays = {"a.wav": FrameScores(np.arange(5.0), table[["x", "y"]].to_numpy())}
    expected = evaluate(reference, scores=arrays)
    assert expected["mpauc"] == pytest.approx(0.5)
    for scores in {"a": table}, table.assign(filename="a.wav"):
        assert evaluate(reference, scores=scores) == expected
    with pytest.raises(UserError, match="gap"):
        evaluate(reference, scores={"a": table.drop(index=1)})


def test_declared_folds_hold_out_what_they_name_and_its_origin(tone_corpus, tmp_path):
    data = read_data_folder(tone_corpus / "data/train")
    names, whole = list(data.audio), Subset(data.audio, data.events, hold_out={"dev": 0.1})
    origin = dict.fromkeys(names[3:5], "one place").get
    corpus = Corpus({"train": whole}, origin=origin, folds=[{}, {"test": names[:4]}])
    sets = build_sets(corpus, tmp_path, fold=2)
    assert list(sets["test"].audio) == names[:4]
    assert sorted([*sets["train"].audio, *sets["dev"].audio]) == sorted(names[5:])


def test_pooled_folds_equal_score_on_the_joined_tables(tmp_path, capsys):
    write_set(tmp_path / "data/train", random_clips(16, 0))
    labels = (tmp_path / "data/train/events.tsv").rename(tmp_path / "audio/events.tsv")
    new = ["--train", str(tmp_path / "audio"), "--encoder", "none", "--nj", "1"]
    run_command(["new", str(tmp_path / "one"), *new])
    assert "--folds 5" in capsys.readouterr().out
    run_command(["new", str(tmp_path / "own"), *new, "--folds", "2"])
    method = tmp_path / "own/crnn"
    for path in (method / "conf/small").iterdir():
        path.write_text("")
    settings = " ".join(words(**TINY | {"max_steps": 60, "lr": 0.01, "threshold": 0.2}))
    (method / "conf/small/train.yaml").write_text("seed: 1")
    command = ["own/crnn/run.sh", "--python", sys.executable, "--nj", "1", "--train_args", settings]
    command += ["--decode_args", "--graph false"]
    subprocess.run(command, cwd=tmp_path, check=True)

    decoded = sorted(method.glob("exp/fold*/small/decode/test"))
    (tmp_path / "scores").mkdir()
    for table in (table for folder in decoded for table in folder.glob("scores/*")):
        (tmp_path / "scores" / table.name).hardlink_to(table)  # It fails if one comes twice.
    events = pd.concat(pd.read_csv(folder / "events.tsv", sep="\t") for folder in decoded)
    events.to_csv(tmp_path / "events.tsv", sep="\t", index=False)
    durations = pd.DataFrame({"filename": [p.name for p in labels.parent.glob("*.wav")]})
    durations.assign(duration=2.56).to_csv(tmp_path / "durations.tsv", sep="\t", index=False)
    given = {name: tmp_path / f"{name}.tsv" for name in ("events", "durations")}
    capsys.readouterr()
    run_command(["score", "--json", *words(ref=labels, scores=tmp_path / "scores", **given)])
    joined = json.loads(capsys.readouterr().out)
    pooled = json.loads((method / "exp/small/results.json").read_text())["test"]
    assert pooled["protocol"]["recordings"] == 16 and pooled["segment_f1"] > 0
    for metric in "psds1", "mpauc", "segment_f1", "segment_error_rate_micro", "intersection_f1":
        assert pooled[metric] == pytest.approx(joined[metric], abs=1e-9)
