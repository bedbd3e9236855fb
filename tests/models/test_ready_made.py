"""Detection with no training, and fine-tuning from it."""

import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from audioset import SHARED, VECTORS, generated_weights, needs_vectors, waveform
from support import DIFFSED, built, dump, train_arguments, write_corpus

import sed
from sed.cli.main import run_command
from sed.config import Decoding, System
from sed.errors import UserError
from sed.labels.classes import named_classes
from sed.models.encoders.yamnet import YamnetPatches
from sed.models.ready_made import model_folder
from sed.runtime.detector import Detector
from sed.runtime.model_card import ModelCard
from sed.runtime.outputs import WindowOutputs
from sed.runtime.postprocessing import PostProcessing
from sed.runtime.predictor import Predictor

CLASSES = ["Speech", "Child speech, kid speaking", "Dog", "Bark", "Whimper (dog)", *"abcdefghij"]


@pytest.fixture
def weights(monkeypatch, tmp_path):
    shutil.copytree(SHARED / "weights", folder := tmp_path / "weights")
    folder.chmod(0o755)
    monkeypatch.setenv("SED_WEIGHTS", str(folder))
    monkeypatch.setenv("SED_OFFLINE", "1")
    monkeypatch.setattr("sed.models.onnx_export.add_graph", lambda folder: None)  # Tracing is slow.
    monkeypatch.chdir(tmp_path)
    return folder


@needs_vectors
def test_yamnet_gives_tensorflows_scores(weights):
    # With this delay, TensorFlow's first patch is our second, and is centred on frame 7.
    scores = sed.load("yamnet").scores(np.pad(waveform(), (3640, 0))[:161_280], 16000)
    assert list(scores.columns[3:5]) == CLASSES[:2]
    expected = np.load(VECTORS / "yamnet.npz")["scores"][:19]
    np.testing.assert_allclose(scores.iloc[7::5, 3:][:19], expected, atol=1e-3)


@needs_vectors
def test_a_quiet_recording_gives_the_events_of_a_loud_one(weights):
    times = np.arange(4 * 16000) / 16000
    alarm = 0.3 * np.sign(np.sin(2 * np.pi * 2000 * times + 0.1)) * (times % 0.5 < 0.25)
    alarm += 0.01 * np.random.default_rng(0).standard_normal(len(times))
    detector = sed.load("yamnet", classes=["Alarm"])
    for gain in 1, 1e-2, 1e-3:
        found = detector.detect(gain * alarm, 16000, threshold=0.2)
        assert (found["offset"] - found["onset"]).sum() > 2


@needs_vectors
def test_a_strong_model_gives_its_reference_scores_and_follows_its_file(weights):
    torch.save(tensors := generated_weights("frame_mn06"), weights / "frame_mn06_strong_1.pt")
    detector = sed.load(first := model_folder("frame_mn06"))
    assert list(detector.classes) == (
        (VECTORS / "audioset_strong_classes.txt").read_text().splitlines()
    )
    expected = 1 / (1 + np.exp(-np.load(VECTORS / "frame_mn06.npz")["strong_logits"]))
    scores = detector.scores(waveform(), 16000).iloc[:, 3::15]
    np.testing.assert_allclose(scores, expected, atol=1e-3)
    del tensors["strong_head.bias"]
    torch.save(tensors, weights / "frame_mn06_strong_1.pt")
    with pytest.raises(UserError, match="lacks the classifier of frame_mn06"):
        model_folder("frame_mn06")
    assert [path for path in first.parent.glob("*mn06*") if path.is_dir()] == [first]


@needs_vectors
def test_a_converted_model_is_found_without_torch_and_mended_if_damaged(weights):
    card = (folder := model_folder("yamnet")) / "model.json"
    code = (
        "import sys; sys.modules.update(torch=None, requests=None, huggingface_hub=None)\n"
        "from sed.models.ready_made import model_folder; print(model_folder('YAMNet'))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{folder}\n"
    whole = card.read_bytes()
    card.write_bytes(whole[:100])
    assert model_folder("yamnet") == folder and card.read_bytes() == whole


@needs_vectors
def test_a_model_folder_wins_over_the_name_and_another_folder_does_not(weights, tmp_path):
    (tmp_path / "yamnet").mkdir()
    shutil.copy(model_folder("yamnet") / "model.json", "yamnet")
    assert model_folder("yamnet").resolve() == tmp_path / "yamnet"
    with pytest.raises(UserError, match=r"nor a ready-made model .*atst_frame"):
        model_folder("atst")


@needs_vectors
def test_a_class_list_that_is_cut_short_is_refused(weights):
    lines = (path := weights / "yamnet_class_map.csv").read_text().splitlines()
    path.unlink()
    path.write_text("\n".join(lines[:-1]))
    with pytest.raises(UserError, match="does not list the model's 521 classes"):
        model_folder("yamnet")


@pytest.mark.parametrize(
    ("entries", "expected"),
    [
        (["dog", "SPEECH", "Dog"], ["Dog", "Speech"]),
        (["child_speech,kid speaking"], ["Child speech, kid speaking"]),
        (["Bark, Child speech, kid speaking,dog,"], ["Bark", "Child speech, kid speaking", "Dog"]),
    ],
)
def test_classes_are_found_as_people_type_them(entries, expected):
    assert named_classes(entries, CLASSES) == expected


@pytest.mark.parametrize(
    ("entry", "hint"), [("Speach", "'Speech'"), ("child", "'Child speech, kid speaking'")]
)
def test_a_mistyped_class_gets_suggestions(entry, hint):
    with pytest.raises(UserError, match=f"did you mean {hint}"):
        named_classes([entry], CLASSES)


def test_classes_that_differ_only_in_case_stay_apart():
    assert named_classes(["ab"], ["AB", "ab"]) == ["ab"]
    with pytest.raises(UserError, match="no class 'Ab'"):
        named_classes(["Ab"], ["AB", "ab"])


class RandomBackend:
    batch_size = 1

    def __call__(self, windows, valid_frames):
        rng = np.random.default_rng(0)
        probs, edges = rng.dirichlet([1, 1, 1], (1, 30)), np.sort(rng.uniform(0, 10, (1, 30, 2)))
        return WindowOutputs(np.ones((1, 3)), rng.random((1, 125, 3)), probs, edges)


@pytest.mark.parametrize("output", ["frames", "events"])
def test_chosen_classes_have_the_events_that_they_have_among_all(output):
    decoding = Decoding(output=output, threshold=0.2)
    predictor = Predictor(RandomBackend(), System(decoder="diffsed"), decoding)
    detector = Detector(predictor, PostProcessing.fixed(decoding, ["a", "b", "c"]))
    every, some = (
        one.detect(waveform(), 16000).sort_values(["event_label", "onset"]).values.tolist()
        for one in (detector, detector.select("C,a"))
    )
    assert {row[3] for row in every} == {"a", "b", "c"}
    assert some == [row for row in every if row[3] != "b"]


@needs_vectors
def test_detect_takes_a_name_and_some_classes(weights, tmp_path, capfd):
    (tmp_path / "recordings").mkdir()
    soundfile.write("recordings/a.wav", waveform()[:64_000], 16000)

    def detected(*words):
        run_command(["detect", "--model", "yamnet", "--out", "events.tsv", *words])
        return pd.read_csv("events.tsv", sep="\t")

    every = detected("recordings")
    some = detected("--classes", "sine wave", "Dog,beep, bleep", "recordings")
    wanted = every[every["event_label"].isin(["Sine wave", "Dog", "Beep, bleep"])]
    assert 0 < len(some) < len(every) and sorted(some.values.tolist()) == sorted(
        wanted.values.tolist()
    )
    assert not len(detected("recordings", "--classes", "Sine wave", "--threshold", "sine_wave=1"))
    capfd.readouterr()
    run_command(["detect", "--model", "yamnet", "--list_classes"])
    assert capfd.readouterr().out.splitlines() == list(
        ModelCard.read(model_folder("yamnet")).classes
    )


@needs_vectors
@pytest.mark.parametrize("method", [{"method": "JiTTER"}, DIFFSED], ids=["jitter", "diffsed"])
def test_fine_tuning_keeps_the_classes_that_it_knows(method, weights, tmp_path, monkeypatch):
    monkeypatch.setattr("support.PITCHES", {"sine_wave": 400, "mine": 1800})
    root = write_corpus(tmp_path, ("mine", "sine_wave"))
    dump(root, 16000)
    settings = method | {"init_model": "yamnet"}
    _, task, batches = built(train_arguments(root, tmp_path / "exp", **settings))
    network = task.network
    known = ModelCard.read(model_folder("yamnet")).classes.index("Sine wave")
    published = YamnetPatches.read_classifier(weights / "yamnet.h5")["weight"]
    mine, sine = network.frame_head.classify.weight
    assert torch.equal(sine, published[known]) and not (published == mine).all(1).any()
    assert network.encoder_is_cached and (network.decoder is None) == (method is not DIFFSED)
    assert sum(task(batches[0, 0, 1], 0.0).values()).isfinite()
