"""ONNX graphs against torch, and the choice between the two."""

import ctypes
import json
import shutil
import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import soundfile
import torch
from pinned import ARCHITECTURES, DETR
from support import RATE, tones
from untrained import untrained_model

import sed
import sed.loading
from sed.errors import UserError
from sed.models import tracing
from sed.models.backend import TorchBackend
from sed.models.matrix_dsp import matrix_energy, matrix_filter
from sed.models.onnx_export import add_graph
from sed.runtime import hardware
from sed.runtime.model_card import copy_code
from sed.runtime.onnx import GraphBackend

pytestmark = pytest.mark.filterwarnings("ignore:At least one mel")
SYSTEMS = {
    "relative, remove_background": ARCHITECTURES["conv"],
    "relative, several blocks": {"hop_seconds": 0.008, "frame_seconds": 0.008},
    "short windows": {"short_frames": 20, "frame_seconds": 0.04, "window_seconds": 2.56},
    "gru": ARCHITECTURES["crnn"],
    "transformer": {"context": "transformer", "level": "sustained"},
    "tag token": {"context": "tag_token"},
    "no context": {"context": "none"},
    "sliding windows": ARCHITECTURES["passt"] | {"encoder": "conv"},
    "sedt": ARCHITECTURES["sedt"]
    | {"encoder": "conv", "recognise_by": "queries", "tasks": ["detection", "recognition"]},
    "diffsed": ARCHITECTURES["diffsed"] | {"noise_draws": 2, "decode_queries": 7},
    "diffsed from its table": DETR
    | {"decoder": "diffsed", "sampling_steps": 2, "start_step": 500, "clean_estimate": "table"}
    | {"learned_queries": True},
    "diffsed_bb": ARCHITECTURES["diffsed_bb"],
    "fused": ARCHITECTURES["jitter_diffsed"],
    "whisper": ARCHITECTURES["whisper"] | {"whisper_layers": [1]},
    "branch, attention pooling": ARCHITECTURES["passt"]
    | {"encoder": "crnn", "branch": "pmam_cnn", "pooling": "attention", "context_gating": True}
    | {"tag_pooling": "attention", "halve_uncovered": True},
    "branch with its own mels": {"encoder": "yamnet", "yamnet_layers": [3], "branch": "conv"}
    | {"downsampling": "average", "frame_seconds": 0.12},
    "yamnet beside mels": {"front_end": ["plain", "yamnet"], "sample_rate": 32000},
}
EVENTS = [(0.2, 0.6, "low"), (0.5, 0.9, "high hum"), (1.5, 2.6, "low")]
OWN_PARTS = """
from sed.models.contexts.base import Context

class Smooth(Context):
    def forward(self, x):
        return (x + x.roll(1, 1)) / 2

class Branching(Context):
    def forward(self, x):
        return x if x.max() < 1e6 else -x

class Exotic(Context):
    def forward(self, x):
        return x.cummax(1).values
"""


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    add_graph(folder := untrained_model(tmp_path_factory.mktemp("graph"), sample_rate=RATE))
    return folder


@pytest.fixture
def model(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "model")


def backend_of(model, device="cpu", **options):
    return type(sed.load(model, device, **options).predictor.backend)


def edit(model, part, **changes):
    card = json.loads((model / "model.json").read_text())
    card[part] |= changes
    (model / "model.json").write_text(json.dumps(card))


def test_a_short_file_is_heard_as_by_a_model_with_a_short_window(tmp_path):
    times = {"sample_rate": RATE, "frame_seconds": 0.04, "window_seconds": 2.56}
    whole = untrained_model(tmp_path / "whole", **times)
    edit(short := shutil.copytree(whole, tmp_path / "short"), "system", window_seconds=0.8)
    edit(both := shutil.copytree(whole, tmp_path / "both"), "decoding", short_frames=20)
    files = [tmp_path / "brief.wav", tmp_path / "long.wav"]
    for file, seconds in zip(files, (0.7, 2), strict=True):
        soundfile.write(file, tones(EVENTS, seconds), RATE)
    expected = pd.concat([sed.load(short).scores(files[0]), sed.load(whole).scores(files[1])])
    found = sed.load(both).scores(files).iloc[:, 1:].to_numpy()
    assert found == pytest.approx(expected.iloc[:, 1:].to_numpy(), abs=1e-5)
    assert found != pytest.approx(sed.load(whole).scores(files).iloc[:, 1:].to_numpy(), abs=1e-4)


@pytest.mark.parametrize("name", SYSTEMS)
def test_graph_and_torch_give_the_same_scores_and_events(name, tmp_path):
    add_graph(model := untrained_model(tmp_path, **SYSTEMS[name]))
    graph, plain = (sed.load(model, "cpu", backend=backend) for backend in ("onnx", "torch"))
    for seconds in 3, 0.7:
        audio = tones(EVENTS, seconds, graph.sample_rate), graph.sample_rate
        expected = plain.scores(*audio)
        pd.testing.assert_frame_equal(graph.scores(*audio), expected, atol=1e-3, rtol=0)
        vectors = plain.embed(*audio)
        assert vectors.iloc[:, :3].equals(expected.iloc[:, :3])
        pd.testing.assert_frame_equal(graph.embed(*audio), vectors, atol=5e-3, rtol=0)
        # Untrained scores lie close together, so the threshold goes into a gap among them.
        values = np.unique(expected[list(plain.classes)])
        values = values[: max(2, len(values) * 3 // 4)]
        threshold = float(values[np.diff(values).argmax() :][:2].mean())
        events = plain.detect(*audio, threshold)
        assert len(events)
        pd.testing.assert_frame_equal(graph.detect(*audio, threshold), events, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("fft", "hop", "size"), [(1024, 640, 1024), (400, 160, 400), (2048, 256, 241), (64, 90, 64)]
)
def test_the_matrix_fft_is_the_stft(fft, hop, size):
    samples, window = torch.from_numpy(tones(EVENTS, 1))[None], torch.hann_window(size)
    expected = torch.stft(samples, fft, hop, size, window, return_complex=True).abs()
    energy, bins = matrix_energy(samples, fft, hop, window)
    assert sorted(bins[bins >= 0].tolist()) == list(range(fft // 2 + 1))
    found = energy[:, bins >= 0].sqrt()
    torch.testing.assert_close(found, expected[:, bins[bins >= 0]], atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("filters", "taps", "stride"), [(1, 28, 2), (160, 475, 441), (3, 15, 1)])
def test_the_matrix_filter_is_a_convolution(filters, taps, stride):
    random = torch.Generator().manual_seed(0)
    x, kernels = (torch.randn(*s, generator=random) for s in [(2, 1, 3001), (filters, 1, taps)])
    expected = torch.conv1d(x, kernels, stride=stride)
    torch.testing.assert_close(matrix_filter(x, kernels, stride), expected, atol=1e-3, rtol=0)


def test_a_windows_scores_depend_on_no_other_window(exported):
    backend = sed.load(exported, "cpu").predictor.backend
    windows = np.stack([tones(EVENTS[n:], 1.28, seed=n) for n in range(3)])
    valid_frames, backend.workers = np.array([16, 9, 16]), 3
    together, alone = backend(windows, valid_frames), backend(windows[1:2], valid_frames[1:2])
    np.testing.assert_array_equal(together.frames[1:2], alone.frames)
    assert not np.array_equal(together.frames[0], together.frames[2])


def test_a_graph_that_differs_from_torch_is_not_kept(tmp_path, monkeypatch, caplog):
    monkeypatch.setitem(tracing.REWRITTEN, torch.Tensor.square, torch.abs)
    add_graph(model := untrained_model(tmp_path, level="sustained"))
    assert "would differ from torch's" in caplog.text
    assert backend_of(model) is TorchBackend


def flip_a_bit(model):
    content = bytearray((model / "model.onnx").read_bytes())
    content[len(content) // 2] ^= 1
    (model / "model.onnx").write_bytes(content)


def other_weights(model):
    from sed.models.weights import read_weights, write_weights

    weights = read_weights(path := model / "model.safetensors")
    write_weights(path, {name: 2 * value for name, value in weights.items()})


@pytest.mark.parametrize(
    ("spoil", "complaint"),
    [
        (flip_a_bit, "damaged"),
        (lambda model: (model / "model.onnx").write_bytes(b""), "damaged"),
        (other_weights, "another model.safetensors"),
        (lambda model: edit(model, "decoding", temperature=2), "temperature 1.0, not 2"),
        (lambda model: edit(model, "system", remove_background=True), "remove_background"),
    ],
)
def test_a_damaged_or_stale_graph_is_never_run(model, spoil, complaint, caplog, monkeypatch):
    spoil(model)
    assert backend_of(model) is TorchBackend
    assert complaint in caplog.text
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UserError, match=f"{complaint}.*export.*machine with torch"):
        sed.load(model)


def test_what_acts_outside_the_graph_may_be_edited(model):
    edit(model, "decoding", window_overlap=0.5, tag_gate=0.1)
    edit(model, "postprocessing", low={"threshold": 0.1, "filter": "median", "seconds": 0})
    assert backend_of(model, sampling_steps=3) is GraphBackend


def test_a_gpu_gets_torch_unless_the_cpu_is_asked_for(exported, monkeypatch):
    monkeypatch.setattr(sed.loading, "torch_has_gpu", lambda: True)
    assert backend_of(exported, None) is TorchBackend
    assert backend_of(exported, "cpu") is backend_of(exported, None, backend="onnx") is GraphBackend
    with pytest.raises(UserError, match="runs on the CPU"):
        sed.load(exported, "cuda", backend="onnx")


@pytest.mark.parametrize(
    ("library", "failure", "count", "expected"),
    [("cuda", 0, 1, True), ("cuda", 0, 0, False), ("cuda", 100, 1, False), ("cpu", 0, 1, False)],
)
def test_the_driver_is_asked_for_a_gpu(library, failure, count, expected, tmp_path, monkeypatch):
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / f"libtorch_{library}.so").touch()
    spec = ModuleSpec("torch", None, origin=str(tmp_path / "__init__.py"))
    driver = SimpleNamespace(
        cuInit=lambda _: failure, cuDeviceGetCount=lambda to: setattr(to._obj, "value", count)
    )
    monkeypatch.setattr(hardware, "find_spec", lambda _: spec)
    monkeypatch.setattr(ctypes, "CDLL", lambda _: driver)
    assert hardware.torch_has_gpu() == expected


@pytest.fixture
def own_parts(tmp_path, monkeypatch):
    (local := tmp_path / "local").mkdir()
    (local / "graph_parts.py").write_text(OWN_PARTS)
    monkeypatch.syspath_prepend(local)
    yield
    sys.modules.pop("graph_parts", None)


def test_a_users_part_in_a_graph_needs_no_trust_until_its_code_changes(own_parts, tmp_path):
    model = untrained_model(tmp_path / "model", context="graph_parts:Smooth")
    copy_code(sed.load(model, trust_code=True).predictor.system.user_parts, model)
    add_graph(model)
    del sys.modules["graph_parts"]
    assert backend_of(model, None) is GraphBackend
    assert "graph_parts" not in sys.modules
    (model / "code" / "graph_parts.py").write_text(OWN_PARTS.replace("/ 2", "/ 3"))
    with pytest.raises(UserError, match="trust_code"):
        sed.load(model)


@pytest.mark.parametrize(
    ("part", "cause"), [("Branching", "reads a tensor's values"), ("Exotic", "cummax")]
)
def test_a_part_that_onnx_cannot_hold_gets_no_graph(
    part, cause, own_parts, tmp_path, caplog, capfd
):
    add_graph(model := untrained_model(tmp_path / "model", context=f"graph_parts:{part}"))
    (line,) = (message for message in caplog.messages if "warning" in message)
    assert cause in line and "\n" not in line
    assert capfd.readouterr().out == ""
    assert backend_of(model, trust_code=True) is TorchBackend
