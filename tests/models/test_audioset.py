"""The encoders trained on AudioSet: their published outputs, their timing, and training them."""

import re

import numpy as np
import pytest
import torch
from audioset import SHARED, VECTORS, generated_weights, needs_vectors, waveform
from support import DIFFSED, built, train_arguments

from sed.config import System
from sed.config.parts import part_class
from sed.errors import UserError
from sed.models.encoders import atst, beats
from sed.models.network import Network
from sed.models.weights import find_pretrained, load_pretrained

STRONG = {
    "frame_mn06": "frame_mn06",
    "frame_mn10": "frame_mn10",
    "beats": "BEATs",
    "atst_frame": "ATST-F",
}
ENCODERS = ["yamnet", *STRONG]


@pytest.fixture
def shallow(monkeypatch):
    monkeypatch.setattr(beats, "DEPTH", 1)
    monkeypatch.setattr(atst, "DEPTH", 1)


def encoder_of(name, source="random", **settings):
    system = System.of({"encoder": name, **settings})
    encoder = part_class(name, "encoder")(system).eval().requires_grad_(False)
    load_pretrained(encoder, find_pretrained(system, str(source)))
    return encoder


def frames_of(encoder, samples):
    return encoder.encode_audio(torch.from_numpy(samples)[None]).tokens[0, :, 0]


@needs_vectors
@pytest.mark.parametrize("name", STRONG)
def test_an_encoder_matches_its_reference_vector(name, tmp_path):
    torch.save(generated_weights(STRONG[name]), path := tmp_path / "weights.pt")
    encoder, expected = encoder_of(name, path), np.load(VECTORS / f"{STRONG[name]}.npz")
    frames = frames_of(encoder, waveform())
    logits = torch.nn.functional.linear(frames, **encoder.read_classifier(path))
    path.unlink()
    mels = encoder.analyse(torch.from_numpy(waveform())[None])["mels"][0]
    found = {"mel": mels[:, ::9], "embeddings": frames[:, ::16], "strong_logits": logits[:, ::15]}
    for key, ours in found.items():
        error = np.abs(ours.numpy() - expected[key]).max() / np.sqrt(np.mean(expected[key] ** 2))
        assert error < 3e-3, key


@needs_vectors
def test_beats_takes_microsofts_file(shallow, tmp_path):
    strong = generated_weights("BEATs", lambda key: not re.search(r"layers\.[1-9]", key))
    theirs = {"predictor.bias": torch.zeros(527)}
    for key, value in strong.items():
        key = key.replace("parametrizations.weight.original0", "weight_g")
        key = key.replace("parametrizations.weight.original1", "weight_v")
        theirs |= {} if "_head" in key else {key.removeprefix("model.model."): value}
    torch.save(strong, tmp_path / "strong.pt")
    torch.save({"cfg": {"deep_norm": True}, "model": theirs}, tmp_path / "microsoft.pt")
    one, other = (encoder_of("beats", tmp_path / name) for name in ("strong.pt", "microsoft.pt"))
    torch.testing.assert_close(one.state_dict(), other.state_dict(), rtol=0, atol=0)
    with pytest.raises(UserError, match="does not hold AtstFrame's weights"):
        encoder_of("atst_frame", tmp_path / "strong.pt")


@needs_vectors
def test_yamnet_matches_tensorflow():
    path, expected = SHARED / "weights" / "yamnet.h5", np.load(VECTORS / "yamnet.npz")
    encoder = encoder_of("yamnet_patches", path, window_seconds=10.56)
    # TensorFlow's first frame is centred on sample 200, and our second patch starts at frame 24.
    samples = np.pad(waveform(), (24 * 160 - 200, 5320))
    frames = frames_of(encoder, samples)[1:21]
    scores = torch.nn.functional.linear(frames, **encoder.read_classifier(path)).sigmoid()
    mels = encoder.analyse(torch.from_numpy(samples)[None])["mels"][0].T[24 : 24 + 1008]
    for key, ours in {"mel": mels[::9], "embeddings": frames[:, ::4], "scores": scores}.items():
        error = np.abs(ours.numpy() - expected[key]).max()
        assert error < 1e-3, key


@pytest.mark.parametrize("layers", [(4,), (6, 9), (6, 13)])
def test_yamnets_steps_are_centred_on_their_time(layers):
    """With kernels symmetric in time, a burst spreads alike to both sides of its step."""
    encoder = encoder_of("yamnet", yamnet_layers=layers, window_seconds=5.12)
    assert len(encoder.layers) == max(layers)
    for weight in encoder.parameters():
        if weight.dim() == 4:
            weight.copy_((weight + weight.flip(2)) / 2**0.5)
    step = 256 // encoder.stride - 1  # The coarsest layer has a step there too.
    middle = round((step + 0.5) * encoder.step_seconds / 0.01)
    mels = torch.zeros(1, 64, 512)
    mels[..., middle - 3 : middle + 4] = 5 * torch.rand(64, 1)
    frames = encoder({"mels": mels}, None)[0]
    before, after = frames[step - 4 : step].flip(0), frames[step + 1 : step + 5]
    torch.testing.assert_close(before, after, atol=1e-3, rtol=0)
    assert (frames[step] - after[0]).abs().max() > 0.1


@pytest.mark.parametrize("seconds", [0.1, 1.37])
@pytest.mark.parametrize("name", [*ENCODERS, "yamnet_patches"])
def test_a_frozen_front_end_fills_any_window_at_any_rate(name, seconds, shallow):
    times = {"window_seconds": seconds, "hop_seconds": 0.02, "frame_seconds": 0.02}
    system = System.of({"front_end": ["plain", name], "sample_rate": 32000, **times})
    encoder = Network(system, ["a"]).encoder
    states = encoder.analyse(0.1 * torch.randn(2, system.window_samples))[name]
    assert states.shape[:2] == (2, encoder.state_widths[name])
    assert 1 <= states.shape[2] <= system.hops
    assert (
        encoder(encoder.analyse(torch.randn(2, system.window_samples)), None).shape[1]
        == system.frames
    )
    assert states.isfinite().all()


@pytest.mark.parametrize(("name", "most"), [("atst_frame", 10), ("beats", 30)])
def test_a_window_that_is_too_long_is_refused(name, most):
    with pytest.raises(UserError, match=f"window_seconds up to {most}"):
        encoder_of(name, window_seconds=most + 1)


@pytest.mark.parametrize("frozen", [True, False], ids=["frozen", "tuned"])
@pytest.mark.parametrize("method", ["jitter", "diffsed"])
@pytest.mark.parametrize("name", ENCODERS)
def test_training_steps(name, method, frozen, shallow, tone_corpus, tmp_path):
    settings = DIFFSED if method == "diffsed" else {"objectives": ["auto", "shuffle"], "ema": 0.9}
    settings = settings | {"block_seconds": 0.16, "frame_block_seconds": 0.32, "frame_rate": 0.5}
    settings |= {"encoder": name, "pretrained": "random", "encoder_lr": 0 if frozen else 1e-4}
    settings |= {"sample_rate": 8000, "window_seconds": 0.96, "batch": ["train=2"]}
    _, task, batches = built(train_arguments(tone_corpus, tmp_path, **settings))
    encoder = task.network.encoder
    before = {key: value.clone() for key, value in encoder.state_dict().items()}
    optimiser = torch.optim.SGD(task.train().parameter_groups())
    (loss := sum(task(batches[0, 0, 1], 0.5).values())).backward()
    optimiser.step()
    assert loss.isfinite() and task.network.encoder_is_cached == frozen
    # A weight without a gradient would stop distributed training.
    assert {weight.grad is None for weight in encoder.parameters()} == {frozen}
    assert set() < set(encoder.top_parameters()) <= set(encoder.parameters())
    moved = {k for k, value in encoder.state_dict().items() if not torch.equal(value, before[k])}
    assert bool(moved) != frozen and moved <= dict(encoder.named_parameters()).keys()
