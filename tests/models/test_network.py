import itertools
import math

import pytest
import torch
from torch.nn import functional as F

from sed.config import Decoding, System
from sed.models import context, fast_path
from sed.models.context import RelativeAttention
from sed.models.heads import FrameHead
from sed.models.network import FRONT_ENDS, Network
from sed.models.spans import Truth

SMALL = {"window_seconds": 2.56, "width": 16, "feed_forward": 16, "conv_channels": 2}
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


@pytest.mark.parametrize("fast", [True, False])
def test_relative_attention_equals_a_loop_over_its_formula(fast, monkeypatch):
    monkeypatch.setattr(context, "CPU_QUERY_BLOCK", 3)
    torch.manual_seed(0)
    frames, width, heads, size = 7, 8, 2, 4
    layer, x = RelativeAttention(width, heads), torch.randn(2, frames, width)
    torch.nn.init.normal_(layer.content_bias)
    torch.nn.init.normal_(layer.position_bias)
    q, k, v = layer.qkv(x).view(2, frames, 3, heads, size).unbind(2)

    def offset(distance):
        angles = [distance / 10_000 ** (2 * n / width) for n in range(width // 2)]
        waves = [wave(angle) for angle in angles for wave in (math.sin, math.cos)]
        return layer.position(torch.tensor(waves)).view(heads, size)

    mixed = torch.zeros(2, frames, heads, size)
    for b, i, h in itertools.product(range(2), range(frames), range(heads)):
        logits = [
            (q[b, i, h] + layer.content_bias[h, 0]) @ k[b, j, h]
            + (q[b, i, h] + layer.position_bias[h, 0]) @ offset(i - j)[h]
            for j in range(frames)
        ]
        mixed[b, i, h] = (torch.stack(logits) / math.sqrt(size)).softmax(0) @ v[b, :, h]
    expected = layer.out(mixed.flatten(2))
    with fast_path.use(fast):
        found = layer(x)

    torch.testing.assert_close(found, expected)
    weights = list(layer.parameters())
    gradients = [torch.autograd.grad(y.square().sum(), weights) for y in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_sliding_windows_are_averaged_and_mixed_half_and_half():
    torch.manual_seed(0)
    network = Network(System(**SMALL, context="none", local_seconds=0.96), ["a"]).eval()
    features = torch.randn(2, 64, 64)
    seen = [[] for _ in range(32)]
    for start in range(0, 43, 6):  # The last window is cut short.
        local = network.tap(network.encoder(features[..., start : start + 24]).tokens)[:, :, 0]
        for n, frame in enumerate(local.unbind(1)):
            seen[start // 2 + n].append(frame)
    local = torch.stack([torch.stack(frames).mean(0) for frames in seen], dim=1)

    torch.testing.assert_close(
        network(features, 0.24).memory, (network(features).memory + local) / 2
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["relative", "transformer"])
@pytest.mark.parametrize("decoder", ["sedt", "diffsed", "diffsed_bb"])
@torch.no_grad()
def test_the_fast_path_gives_the_plain_result(kind, decoder, device):
    torch.manual_seed(0)
    system = System(
        **SMALL, context=kind, decoder=decoder, span_guided=kind == "relative", local_seconds=1
    )
    network, features = (
        Network(system, ["a", "b"]).eval().to(device),
        torch.randn(2, 64, 64).to(device),
    )
    results = []
    for fast in True, False:
        with fast_path.use(fast):
            heard = network(features, 0.3)
            results.append(
                (heard.frames, network.queries.sample(network.decoder, heard.memory, Decoding(), 0))
            )
    torch.testing.assert_close(*results, atol=1e-3 if device == "cuda" else 1e-5, rtol=1e-3)


@pytest.mark.parametrize("encoder", ["conv", "crnn", "resnet50"])
@pytest.mark.parametrize("kind", ["relative", "transformer", "gru"])
@torch.no_grad()
def test_any_encoder_feeds_any_context_and_both_heads(encoder, kind):
    network = Network(
        System(**SMALL, encoder=encoder, context=kind, decoder="diffsed", span_guided=True),
        ["a", "b"],
    ).eval()
    heard = network(network.front_end(torch.randn(1, 40960)))
    assert heard.frames.scores.shape == (1, 32, 2)
    assert network.queries.sample(
        network.decoder, heard.memory, Decoding(decode_queries=7), 0
    ).spans.shape == (3, 1, 7, 2)


@pytest.mark.parametrize("name", FRONT_ENDS)
@pytest.mark.filterwarnings("ignore:At least one mel")
def test_digital_silence_gives_finite_features(name):
    rate = 32000 if name == "passt" else 16000
    system = System(front_end=name, sample_rate=rate, window_seconds=1, remove_background=True)
    features = FRONT_ENDS[name](system)(torch.zeros(2, rate))
    assert features.shape[::2] == (2, 25)
    assert features.isfinite().all()


def test_padding_does_not_count_as_background():
    torch.manual_seed(0)
    sound = torch.randn(1, 16000)
    whole, padded = (
        FRONT_ENDS["plain"](System(window_seconds=seconds, remove_background=True))(
            F.pad(sound, (0, 16000 * (seconds - 1)))
        )
        for seconds in (1, 4)
    )
    torch.testing.assert_close(padded[..., :24], whole[..., :24])


def test_pooling_is_linear_softmax_over_the_frames_heard():
    head, frames = FrameHead(4, 2, "linear"), torch.randn(1, 6, 4)
    scores = (head.classify(frames)[:, :4] / 0.5).sigmoid()
    found = head(frames, torch.arange(6)[None] < 4, temperature=0.5)
    torch.testing.assert_close(found.pooled, scores.square().sum(1) / scores.sum(1))
    assert not found.scores[:, 4:].any()


@torch.no_grad()
def test_noised_boxes_do_not_leak_their_labels_to_the_tagging_query():
    network = Network(System(**SMALL, decoder="diffsed_bb"), ["a", "b"]).eval()
    memory, edges = torch.randn(1, 32, 16), torch.tensor([[[0.2, 0.4]]])
    first, second = (
        network.decoder(network.queries(Truth(edges, torch.tensor([[label]]), [1]), [3], 0), memory)
        for label in (0, 1)
    )
    assert not torch.equal(first.logits, second.logits)
    assert torch.equal(first.tag_logits, second.tag_logits)


@torch.no_grad()
def test_the_latent_table_matters_only_below_pure_noise():
    network = Network(System(**SMALL, decoder="diffsed"), ["a"]).eval()
    memory = torch.randn(1, 32, 16)

    def spans():
        settings = Decoding(), Decoding(start_step=300)
        return [network.queries.sample(network.decoder, memory, one, 0).spans for one in settings]

    before = spans()
    network.queries.table += 1
    assert list(map(torch.equal, before, spans())) == [True, False]
