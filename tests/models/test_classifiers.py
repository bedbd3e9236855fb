"""ASF and SSAST: generated files with the published names, against plain forward passes."""

import numpy as np
import pytest
import torch
from pinned import seeded_weights
from torch.nn import functional as F

from sed.config import System
from sed.errors import UserError
from sed.models.encoders.ssast import Ssast
from sed.models.front_ends.published import AsfFrontEnd
from sed.models.network import Network
from sed.models.weights import find_pretrained, load_pretrained

CLASSIFIER = {"tasks": "recognition", "context": "identity", "frame_head": "none"}
CLASSIFIER |= {"window_seconds": 2}
SSAST = CLASSIFIER | {"encoder": "ssast", "ssast_width": 128, "ssast_layers": 2}
MELS = 2 * torch.randn(2, 128, 400, generator=torch.Generator().manual_seed(0)) - 3
# Blocks, then the inner channels and the time kernel of Slow and of Fast.
STAGES = {
    "s2": (3, (64, 1), (8, 3)),
    "s3": (4, (128, 1), (16, 3)),
    "s4": (6, (256, 3), (32, 3)),
    "s5": (3, (512, 3), (64, 3)),
}


def network_of(settings, classes=44):
    return Network(System.of(settings), list(map(str, range(classes)))).eval()


def logits_of(network, mels=MELS):
    return network({"mels": mels}, None).tag_logits


def plain_slowfast(mels):
    """The logits, and the tensors that it made up on its way."""
    state = {}

    def tensor(name, *shape):
        state[name] = torch.from_numpy(seeded_weights({name: shape})[name])
        return state[name]

    def layer(x, convolution, norm, channels, kernel, stride=1):
        weight = tensor(f"{convolution}.weight", channels, x.shape[1], *kernel)
        x = F.conv2d(x, weight, None, stride, [size // 2 for size in kernel])
        kinds = "running_mean", "running_var", "weight", "bias"
        state[f"{norm}.num_batches_tracked"] = torch.tensor(7)
        return F.batch_norm(x, *(tensor(f"{norm}.{kind}", channels) for kind in kinds))

    def block(x, name, inner, kernel, stride):
        y = x
        for part, *sizes in ("a", inner, (kernel, 1)), ("b", inner, (1, 3), (1, stride)):
            y = layer(y, f"{name}.branch2.{part}", f"{name}.branch2.{part}_bn", *sizes).relu()
        y = layer(y, f"{name}.branch2.c", f"{name}.branch2.c_bn", 4 * inner, (1, 1))
        if x.shape != y.shape:
            x = layer(x, f"{name}.branch1", f"{name}.branch1_bn", 4 * inner, (1, 1), (1, stride))
        return (x + y).relu()

    fast = mels.mT[:, None]
    streams = [fast[:, :, torch.linspace(0, 399, 100).long()], fast]
    for p, (channels, kernel) in enumerate([(64, 1), (8, 5)]):
        stem = f"s1.pathway{p}_stem"
        x = layer(streams[p], f"{stem}.conv", f"{stem}.bn", channels, (kernel, 7), 2)
        streams[p] = F.max_pool2d(x.relu(), 3, 2, 1)
    for n, (stage, (depth, *sizes)) in enumerate(STAGES.items(), 1):
        fast, fuse = streams[1], f"s{n}_fuse"
        fused = layer(fast, f"{fuse}.conv_f2s", f"{fuse}.bn", 2 * fast.shape[1], (7, 1), (4, 1))
        streams[0] = torch.cat([streams[0], fused.relu()], 1)
        for p, i in np.ndindex(2, depth):
            stride = 2 if i == 0 and stage != "s2" else 1
            streams[p] = block(streams[p], f"{stage}.pathway{p}_res{i}", *sizes[p], stride)
    pooled = torch.cat([x.mean((2, 3)) for x in streams], 1)
    head = tensor("head.projection.weight", 44, 2304), tensor("head.projection.bias", 44)
    return F.linear(pooled, *head), state


@torch.no_grad()
def test_asf_gives_a_published_files_logits(tmp_path, monkeypatch):
    expected, state = plain_slowfast(MELS)
    content = {"epoch": 29, "model_state": state, "optimizer_state": {"state": {}}, "cfg": "BN:"}
    torch.save(content, tmp_path / "SLOWFAST_VGG.pyth")
    monkeypatch.setenv("SED_WEIGHTS", str(tmp_path))
    network = network_of(CLASSIFIER | {"encoder": "asf", "encoder_dropout": 0.5})
    load_pretrained(network, find_pretrained(network.system, "public"))
    torch.testing.assert_close(logits_of(network), expected, atol=1e-4, rtol=1e-4)
    assert (expected[0] - expected[1]).abs().max() > 1e-2


@pytest.fixture(scope="module")
def deit():
    """timm's backbone with SSAST's patches, and its tensors as a pretrained file has them."""
    from timm.models.deit import VisionTransformerDistilled

    peer = VisionTransformerDistilled(
        img_size=(128, 1024), in_chans=1, embed_dim=128, depth=2, num_heads=2, num_classes=9
    ).eval()
    weights = seeded_weights({name: value.shape for name, value in peer.state_dict().items()})
    peer.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()})
    state = {f"module.v.{name}": value for name, value in peer.state_dict().items()}
    sizes = {"module.p_input_fdim": torch.tensor(128), "module.p_input_tdim": torch.tensor(1024)}
    return peer, state | sizes | {"module.cpredlayer.0.weight": torch.ones(3)}


def loaded_ssast(content, folder, classes=44, **settings):
    torch.save(content, folder / "ssast.pyth")
    load_pretrained(
        network := network_of(SSAST | settings, classes), {Ssast: folder / "ssast.pyth"}
    )
    return network


@pytest.mark.parametrize("classes", [44, 5])
@pytest.mark.parametrize("fine_tuned", [False, True])
@torch.no_grad()
def test_ssast_gives_a_published_files_logits(deit, fine_tuned, classes, tmp_path):
    peer, content = deit
    head = torch.nn.Sequential(torch.nn.LayerNorm(128), torch.nn.Linear(128, 44))
    if fine_tuned:
        head[0].weight += torch.linspace(-1, 1, 128)
        own = {name.removeprefix("module."): value for name, value in content.items()}
        content = {"model_state": own | head.state_dict(prefix="mlp_head.")}
    network = loaded_ssast(content, tmp_path, classes)
    tokens = peer.forward_features(torch.cat([MELS, MELS[..., -1:].repeat(1, 1, 624)], 2)[:, None])
    last = head[1] if fine_tuned and classes == 44 else network.tagger
    expected = last(head[0]((tokens[:, 0] + tokens[:, 1]) / 2))
    torch.testing.assert_close(logits_of(network), expected, atol=1e-4, rtol=1e-4)
    # Patches come band by band, 64 to a band, and the window has the first 25.
    frames = network.encoder({"mels": MELS}, None).tokens
    assert frames.shape == (2, 25, 8, 128)
    torch.testing.assert_close(frames[:, 24, 3], tokens[:, 2 + 3 * 64 + 24], atol=1e-4, rtol=1e-4)


def test_ssasts_positions_stretch_to_a_longer_window(deit, tmp_path):
    before = deit[0].pos_embed[0, 2:].view(8, 64, -1)
    encoder = loaded_ssast(deit[1], tmp_path, window_seconds=15.36).encoder
    torch.testing.assert_close(encoder.pos_embed[0, 2:].view(8, 192, -1)[:, 1::3], before)


class Planted:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_a_file_that_would_run_code_or_lacks_a_tensor_is_refused(deit, tmp_path):
    state = deit[1]
    with pytest.raises(UserError, match="could run code"):
        loaded_ssast({"model_state": state, "cfg": Planted(tmp_path / "ran")}, tmp_path)
    assert not (tmp_path / "ran").exists()
    with pytest.raises(UserError, match="dist_token"):
        loaded_ssast({k: v for k, v in state.items() if "dist_token" not in k}, tmp_path)


def test_another_size_asks_for_no_published_file():
    assert find_pretrained(System.of(SSAST), "public") == {}


@pytest.mark.parametrize("length", [48_000, 47_976, 12_000, 5_000, 50])
def test_the_spectrogram_is_the_published_one(length):
    sound = np.random.default_rng(0).standard_normal(length).astype(np.float32)
    padded, hann = np.pad(sound, 120), np.hanning(241)[:-1]
    frames = [padded[at : at + 240] * hann for at in range(0, length + 1, 120)][:400]
    frames += frames[-1:] * (400 - len(frames))
    edges = 700 * (10 ** (np.linspace(0, np.log10(1 + 12_000 / 700), 130)) - 1)
    hertz = np.fft.rfftfreq(2048, 1 / 24_000)
    filters = np.array([np.interp(hertz, edges[n : n + 3], [0, 1, 0]) for n in range(128)])
    expected = np.log(filters @ np.abs(np.fft.rfft(frames, 2048)).T + 1e-6)
    window = torch.from_numpy(np.pad(sound, (0, 48_000 - length)))[None]
    found = AsfFrontEnd(System.of(SSAST))(window)[0]
    np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize(
    "settings", [{"tasks": "detection"}, {"context": "relative"}, {"branch": "crnn"}]
)
def test_a_classifier_refuses_what_it_would_not_use(settings):
    with pytest.raises(UserError, match="both none"):
        System.of(SSAST | settings)


@pytest.mark.parametrize("encoder", ["asf", "ssast"])
@torch.no_grad()
def test_they_give_a_detector_frames_at_any_length(encoder):
    sizes = {"asf_channels": 8, "asf_blocks": [1] * 4, "ssast_width": 64, "ssast_layers": 1}
    settings = {"encoder": encoder, "window_seconds": 1.045, "local_seconds": 0.5}
    network = network_of(settings | sizes | {"ssast_seconds": 0}, classes=3)
    features = network.features(torch.randn(2, network.system.window_samples))
    output = network(features, torch.ones(2, 13, dtype=torch.bool), local_hop_seconds=0.3)
    assert output.frames.scores.shape == (2, 13, 3) and output.frames.scores.std(1).all()
