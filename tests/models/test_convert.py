"""`convert`, on files laid out as the authors' training writes them."""

import json
import re
import zlib
from collections import OrderedDict
from dataclasses import replace
from pathlib import PurePosixPath
from unittest.mock import patch

import numpy as np
import pytest
import soundfile
import torch
from audioset import VECTORS, needs_vectors, uniform, waveform
from safetensors.torch import load_file
from support import ROOT, configs, dump, resolved, tones, train, words, write_set
from torch import nn
from torchaudio.transforms import AmplitudeToDB, MelSpectrogram

import sed
from sed.cli.main import run_command
from sed.config import Decoding, System
from sed.errors import UserError
from sed.models.encoders.base import Encoded
from sed.models.published_systems import SYSTEMS
from sed.runtime.model_card import ModelCard

TONES = ["high hum", "low"]


def convert(file, system, out, graph=("--graph", "false"), **options):
    run_command(["convert", str(file), *graph, *words(system=system, out=out, **options)])
    return out


def lightning(student, teacher, **hyper_parameters):
    networks = {"sed_student": student, "sed_teacher": teacher}
    both = {f"{who}.{k}": v for who, tensors in networks.items() for k, v in tensors.items()}
    rest = {"epoch": 176, "hyper_parameters": hyper_parameters}
    return networks | {"state_dict": both | {"mel_spec.mel_scale.fb": torch.ones(2)}} | rest


def as_saved(system, tensors):
    if system == "sedt":
        best = {"epoch": 300, "event_based_f1_1": np.float64(0.38), "optimizer": {"state": {}}}
        return {"model": {"state_dict": tensors}} | best
    if system == "jitter":
        return {f"module.{name}": value for name, value in tensors.items()}
    if system in ("mat_sed", "pmam"):
        return tensors
    used, other = tensors | {"cnn.total_ops": torch.ones(1)}, {"dense.bias": torch.ones(1)}
    return lightning(used, other) if system == "crnn" else lightning(other, used)


def filled(key, shape, dtype, offset, scale):
    values = offset + scale * uniform(zlib.crc32(key.encode()), shape)
    return torch.from_numpy(np.asarray(values, dtype))


def assert_near(found, expected, tolerance=1e-4):
    assert np.abs(np.asarray(found) - expected).max() < tolerance * np.sqrt(np.mean(expected**2))


def fused_at_both_ends(backend, features, whole):
    """The context network's input. It is NaN where any but the first and last windows reach."""
    network, inputs, windows = backend.network, [], []
    encode = network.encoder.forward

    def of_some_windows(own, valid):
        if own is features:
            return whole
        is_outer = len(windows) < 2 or own["mels"].shape[-1] < 512
        windows.extend(valid)
        unknown = Encoded(torch.full((len(valid), 50, 12, 768), torch.nan))
        return encode(own, valid) if is_outer else unknown

    network.encoder.forward = of_some_windows
    network.context.register_forward_pre_hook(lambda _, given: inputs.extend(given))
    backend.forward(features, torch.tensor([network.system.frames]))
    return inputs[0][0]


@needs_vectors
@pytest.mark.filterwarnings("ignore:At least one mel")
@pytest.mark.parametrize(
    ("vector", "system"),
    [
        ("DCASE2023-CRNN", "crnn"),
        ("ATST-SED", "atst_sed"),
        ("SEDT", "sedt"),
        ("JiTTER", "jitter"),
        ("MAT-SED-main", "mat_sed"),
        ("PMAM", "pmam"),
    ],
)
@torch.no_grad()
def test_a_converted_model_gives_the_authors_outputs(vector, system, tmp_path):
    about = json.loads((VECTORS / f"{vector}.json").read_text())
    expected, options = np.load(VECTORS / f"{vector}.npz"), {}
    tensors = {key: filled(key, **entry) for key, entry in about["state_dict"].items()}
    torch.save(as_saved(system, tensors), file := tmp_path / "best")
    if "scaler" in about:
        options["scaler"] = tmp_path / "urbansed.json"
        options["scaler"].write_text(json.dumps(about["scaler"]))
    if system in ("jitter", "mat_sed", "pmam"):  # These get none by default.
        options["graph"] = ()
    model = convert(file, system, tmp_path / "model", **options)
    assert not (model / "model.onnx").exists()
    backend = sed.load(model, "cpu", backend="torch").predictor.backend
    for large in file, model / "model.safetensors":
        large.unlink()

    network, decoding = backend.network, backend.decoding
    assert list(network.classes) == about["classes"]
    features = network.features(torch.from_numpy(waveform(about["sample_rate"]))[None])
    valid = torch.ones(1, network.system.frames, dtype=torch.bool)
    whole = network.encoder(features, valid)
    with patch.object(network.encoder, "forward", return_value=whole):
        memory, frames, tags = network(features, valid, 0, decoding.temperature)
    if system == "sedt":
        logits, spans, tags, _ = network.decoder(memory)
        assert_near(logits[:, 0], expected["logits"])
        assert_near(spans[:, 0], expected["spans"])
    else:
        assert_near(frames.scores[0], expected["frames"])
        assert_near(frames.pooled[0], expected["pooled"])
    if "tags" in expected:
        assert_near(tags[0].sigmoid(), expected["tags"])
    if system == "pmam":  # The sliding windows are slow, and alike in all three.
        fused = fused_at_both_ends(backend, features, whole)[4::5, ::16]
        known = fused.isfinite().all(1).numpy()
        assert known[:12].all() and known[-4:].all()
        assert_near(fused[known], expected["context_input_fused"][known])


@needs_vectors
def test_the_vector_of_mat_sed_is_jitters():
    """So the test above serves both."""
    pair = "MAT-SED", "JiTTER"
    first, second = (json.loads((VECTORS / f"{name}.json").read_text()) for name in pair)
    assert first["state_dict"] == second["state_dict"]
    np.testing.assert_equal(*(dict(np.load(VECTORS / f"{name}.npz")) for name in pair))
    assert SYSTEMS["mat_sed"].settings | {"method": "JiTTER"} == SYSTEMS["jitter"].settings


@pytest.mark.parametrize(
    ("system", "preset", "phase"),
    [
        ("crnn", "desed/crnn/conf/paper", "train"),
        ("jitter", "desed/jitter/conf/authors", "finetune"),
        ("mat_sed", "desed/mat_sed/conf/authors", "finetune"),
        ("pmam", "desed/pmam/conf/paper", "finetune"),
        ("sedt", "urbansed/sedt/conf/paper", "train"),
    ],
)
def test_a_recipe_trains_the_system_that_agrees_with_the_authors(system, preset, phase):
    trained, decoding, _ = resolved(configs(ROOT / "egs" / preset, phase))
    assert trained.system.as_json() == System.of(SYSTEMS[system].settings).as_json()
    assert replace(decoding, clean_estimate="embedding") == Decoding.of(SYSTEMS[system].settings)


class Glu(nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.linear = nn.Linear(channels, channels)

    def forward(self, x):
        return self.linear(x.movedim(1, -1)).movedim(-1, 1) * x.sigmoid()


class Baseline(nn.Module):
    """The DCASE 2023 CRNN from its description, on images of (time, band)."""

    def __init__(self):
        super().__init__()
        layers, channels = OrderedDict(), [1, 16, 32, 64, 128, 128, 128, 128]
        for n in range(7):
            layers[f"conv{n}"] = nn.Conv2d(channels[n], channels[n + 1], 3, padding=1)
            layers[f"batchnorm{n}"] = nn.BatchNorm2d(channels[n + 1], 1e-3, momentum=0.99)
            layers[f"glu{n}"] = Glu(channels[n + 1])
            layers[f"pool{n}"] = nn.AvgPool2d((2 if n < 2 else 1, 2))
        self.cnn = nn.ModuleDict({"cnn": nn.Sequential(layers)})
        self.rnn = nn.ModuleDict({"rnn": nn.GRU(128, 128, 2, batch_first=True, bidirectional=True)})
        self.dense, self.dense_softmax = nn.Linear(256, 2), nn.Linear(256, 2)

    @torch.no_grad()
    def forward(self, samples, lowest=0):
        window = {"window_fn": torch.hamming_window, "wkwargs": {"periodic": False}}
        mels = MelSpectrogram(16000, 2048, hop_length=256, power=1, **window)(samples)
        x = AmplitudeToDB("magnitude")(mels.clamp_min(1e-5)).clamp(-50, 80)
        x = lowest + (1 - lowest) * (x - x.min()) / (x.max() - x.min())
        x = self.cnn.cnn(x.T[None, None])[..., 0].mT
        return self.dense(self.rnn.rnn(x)[0]).sigmoid()[0].numpy()


SAMPLES = tones([(1, 3, "low"), (2, 7, "high hum")], 10, 16000)


@pytest.fixture(scope="module")
def baselines():
    torch.manual_seed(0)
    networks = {"student": Baseline(), "teacher": Baseline()}
    for network in networks.values():
        network(torch.from_numpy(SAMPLES))  # This fits the batch norms.
        network.eval()
    return networks


@pytest.fixture(scope="module")
def checkpoint(baselines, tmp_path_factory):
    content = lightning(*(one.state_dict() for one in baselines.values()), feats={"n_mels": 128})
    # Any object but a tensor is passed over, and never built.
    content["callbacks"] = {"best_model_path": PurePosixPath("exp/best.ckpt")}
    torch.save(content, path := tmp_path_factory.mktemp("authors") / "epoch=176.ckpt")
    return path


@pytest.fixture(scope="module")
def model(checkpoint):
    return convert(checkpoint, "crnn", checkpoint.with_name("model"), classes=TONES, graph=())


def frames_of(model, backend):
    return sed.load(model, "cpu", backend=backend).predictor.backend(SAMPLES[None], np.array([156]))


def test_the_student_of_a_crnn_runs_in_onnx_runtime(baselines, model):
    expected = baselines["student"](torch.from_numpy(SAMPLES))
    assert_near(frames_of(model, "onnx").frames[0], expected, 1e-3)


def test_the_teacher_and_the_later_mels_can_be_asked_for(baselines, checkpoint, tmp_path):
    convert(checkpoint, "crnn", tmp_path, classes=TONES, network="teacher", front_end="dcase2024")
    expected = baselines["teacher"](torch.from_numpy(SAMPLES), lowest=-1)
    assert_near(frames_of(tmp_path, "torch").frames[0], expected, 1e-3)


def test_a_converted_model_detects_is_evaluated_teaches_and_is_fine_tuned(model, tmp_path, capsys):
    for name, onset in ("train", 0.2), ("dev", 1.3):
        write_set(tmp_path / "data" / name, [[(onset, onset + 1, "low")]])
    run_command(["detect", "--model", str(model), str(tmp_path / "audio"), "--threshold", "0.01"])
    assert len(capsys.readouterr().out.splitlines()) == 1 + 2 * len(TONES)
    run_command(["evaluate", "--model", str(model), str(tmp_path / "data/dev"), "--json"])
    assert 0 <= json.loads(capsys.readouterr().out)["psds1"] <= 1

    dump(tmp_path, 16000)
    quick = {"sample_rate": 16000, "batch": ["train=1"], "max_steps": 1}
    train(tmp_path, tmp_path / "taught", teachers=[model], **quick)
    history = (tmp_path / "taught/train/history.jsonl").read_text()
    assert json.loads(history.splitlines()[0])["distillation"] > 0
    tuned = load_file(train(tmp_path, tmp_path / "tuned", init_model=model, **quick))
    name = "context.gru.weight_hh_l0"
    assert 0 < (tuned[name] - load_file(model / "model.safetensors")[name]).abs().max() < 2e-3


def test_a_model_older_than_a_key_is_fine_tuned_with_its_default(model, tmp_path):
    """And not with the recipe's value, which would change what its weights compute."""
    card = json.loads((model / "model.json").read_text())
    del card["system"]["norm_eps"]
    (tmp_path / "model.json").write_text(json.dumps(card))
    (tmp_path / "model.safetensors").touch()
    recipe = configs(ROOT / "egs/desed/crnn/conf/paper", "train")
    assert resolved([*recipe, "--init_model", str(tmp_path)])[0].system.options["norm_eps"] == 1e-5


def test_converting_again_is_skipped_and_replaces_nothing(checkpoint, tmp_path):
    out = convert(checkpoint, "crnn", tmp_path / "model", classes=TONES)
    (out / "notes.txt").write_text("mine")
    convert(checkpoint, "crnn", out, classes=TONES)
    with pytest.raises(UserError, match="not empty"):
        convert(checkpoint, "crnn", out, classes=TONES, network="teacher")
    convert(checkpoint, "crnn", out, classes=["a", "b"], force=True)
    assert ModelCard.read(out).classes == ("a", "b")
    assert (tmp_path / "model.backup1/notes.txt").read_text() == "mine"


ONE = torch.ones(1)


@pytest.mark.parametrize(
    ("system", "change", "message"),
    [
        ("pmam", lambda t: t, "looks like a checkpoint of crnn, not of pmam"),
        ("crnn", lambda t: t | {"atst_frame.atst.pos_embed": ONE}, "give --system atst_sed"),
        ("sedt", lambda t: {"module.patch_transformer.cls_token": ONE}, "of jitter or mat_sed"),
        ("mat_sed", lambda t: {"backbone.cls_token": ONE, "mask_token": ONE}, "from pretraining"),
        ("jitter", lambda t: {"cls_token": ONE}, "holds no detector"),
        ("jitter", lambda t: [1, 2], "holds no detector"),
        ("crnn", lambda t: t | {"cat_tf.weight": ONE}, "with embeddings"),
        ("crnn", lambda t: lightning(t, t, feats={"hop_length": 160}), "feats.hop_length 160"),
        ("crnn", lambda t: t | {"dense.bias": torch.ones(27)}, "scores 27 classes"),
        ("crnn", lambda t: t | {"extra.weight": ONE}, "such as extra.weight"),
        ("crnn", lambda t: dict(list(t.items())[1:]), "such as encoder.layers.0.weight"),
        ("crnn", lambda t: t | {"dense.bias": torch.zeros(2) / 0}, "not finite"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(system, change, message, baselines, tmp_path):
    torch.save(change(dict(baselines["student"].state_dict())), file := tmp_path / "best.pt")
    with pytest.raises(UserError, match=re.escape(message)):
        convert(file, system, tmp_path / "model", classes=TONES)
    assert not (tmp_path / "model").exists()


def test_a_cut_download_or_a_web_page_is_refused(checkpoint, tmp_path):
    for content in checkpoint.read_bytes()[:100_000], b"<!DOCTYPE html>", b"":
        (file := tmp_path / "best.pt").write_bytes(content)
        with pytest.raises(UserError, match="is damaged"):
            convert(file, "crnn", tmp_path / "model")


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def test_no_code_of_the_file_runs(baselines, tmp_path):
    content = {"sed_student": baselines["student"].state_dict(), "x": Touches(tmp_path / "ran")}
    torch.save(content, file := tmp_path / "best.pt")
    with pytest.raises(UserError, match="cannot be passed over"):
        convert(file, "crnn", tmp_path / "model", classes=TONES)
    assert not (tmp_path / "ran").exists()


@needs_vectors
def test_sedts_scaler_from_audio_standardises_that_audio(tmp_path):
    entries = json.loads((VECTORS / "SEDT.json").read_text())["state_dict"]
    tensors = {key: torch.zeros(()).expand(entry["shape"]) for key, entry in entries.items()}
    file, audio = tmp_path / "URBAN-SED_1_best", tmp_path / "train"
    torch.save(as_saved("sedt", tensors), file, _use_new_zipfile_serialization=False)
    with pytest.raises(UserError, match="give --scaler"):
        convert(file, "sedt", tmp_path / "model")
    audio.mkdir()
    clips = np.stack([waveform(44100), 0.1 * waveform(44100)[::-1]])
    for number, samples in enumerate(clips):
        soundfile.write(audio / f"{number}.wav", samples, 44100, "FLOAT")
    model = convert(file, "sedt", tmp_path / "model", scaler=audio)
    network = sed.load(model, "cpu").predictor.backend.network
    deviation, mean = torch.std_mean(network.features(torch.from_numpy(clips))["mels"], (0, 2))
    assert mean.abs().max() < 1e-4
    assert (deviation - 1).abs().max() < 1e-3
