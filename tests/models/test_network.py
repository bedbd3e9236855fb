import itertools
import math

import pytest
import torch
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from sed.config import Decoding, System
from sed.config.parts import built_in
from sed.errors import UserError
from sed.experiment import sets
from sed.models.contexts import relative
from sed.models.contexts.relative import RelativeAttention
from sed.models.heads.linear import FrameHead
from sed.models.heads.transformer import EventTargets
from sed.models.network import Network

SMALL = {"window_seconds": 2.56, "width": 16, "feed_forward": 16, "conv_channels": 2}
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]


VALID = torch.ones(2, 32, dtype=torch.bool)


def small(classes="ab", **settings):
    torch.manual_seed(0)
    return Network(System.of(SMALL | settings), list(classes)).eval()


@pytest.mark.parametrize("block", [3, 128])
def test_relative_attention_equals_a_loop_over_its_formula(block, monkeypatch):
    monkeypatch.setattr(relative, "CPU_QUERY_BLOCK", block)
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
    found = layer(x)

    torch.testing.assert_close(found, expected)
    weights = list(layer.parameters())
    gradients = [torch.autograd.grad(y.square().sum(), weights) for y in (found, expected)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_sliding_windows_are_averaged_and_mixed_half_and_half():
    network, mels = small(context="none", local_seconds=0.96), torch.randn(2, 64, 64)
    seen = [[] for _ in range(32)]
    for start in range(0, 43, 6):  # The last window is cut short.
        local = network.projection(network.encoder({"mels": mels[..., start : start + 24]}, VALID))
        for n, frame in enumerate(local.unbind(1)):
            seen[start // 2 + n].append(frame)
    local = torch.stack([torch.stack(frames).mean(0) for frames in seen], dim=1)
    fused, whole = (network({"mels": mels}, VALID, hop).memory for hop in (0.24, 0))
    torch.testing.assert_close(fused, (whole + local) / 2)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("kind", ["relative", "transformer"])
@pytest.mark.parametrize("decoder", ["sedt", "diffsed", "diffsed_bb"])
@torch.no_grad()
def test_fused_attention_gives_the_plain_result(kind, decoder, device):
    network = small(context=kind, decoder=decoder, span_guided=kind == "relative", local_seconds=1)
    network, features = network.to(device), {"mels": torch.randn(2, 64, 64).to(device)}

    def result():
        output = network(features, VALID.to(device), 0.3)
        return output.frames, network.decoder.sample(output.memory, Decoding())

    with sdpa_kernel(SDPBackend.MATH):
        plain = result()
    torch.testing.assert_close(result(), plain, atol=1e-3 if device == "cuda" else 1e-5, rtol=1e-3)


@pytest.mark.parametrize("encoder", ["conv", "crnn", "resnet50", "whisper"])
@pytest.mark.parametrize("kind", ["relative", "transformer", "gru"])
@torch.no_grad()
def test_any_encoder_feeds_any_context_and_both_heads(encoder, kind):
    network = small(encoder=encoder, context=kind, decoder="diffsed", span_guided=True)
    output = network(network.features(torch.randn(2, 40960)), VALID)
    assert output.frames.scores.shape == (2, 32, 2)
    (draw,) = network.decoder.sample(output.memory, Decoding(decode_queries=7))
    assert draw.spans.shape == (3, 2, 7, 2)


@pytest.mark.parametrize("name", [part.name for part in built_in("front_end")] + ["whisper"])
@pytest.mark.filterwarnings("ignore:At least one mel")
def test_digital_silence_gives_finite_features(name):
    rate = 32000 if name == "passt" else 16000
    network = small(front_end=name, sample_rate=rate, window_seconds=1, remove_background=True)
    steps = 25 + network.encoder.front_ends[0].extra_steps
    for feature in network.features(torch.zeros(2, rate)).values():
        assert feature.shape[::2] == (2, steps)
        assert feature.isfinite().all()


@torch.no_grad()
def test_a_frozen_encoder_hears_its_own_rate_beside_mels_at_another():
    def states(rate):
        network = small(front_end=["plain", "whisper"], whisper_layers=[1], sample_rate=rate)
        torch.manual_seed(1)
        for weight in network.encoder.front_ends.parameters():
            weight.normal_(0, 0.05)
        times = torch.arange(round(2.56 * rate))[None] / rate
        return network.features(torch.sin(900 * times**2) * (times > 1))["whisper"]

    assert states(16000).shape == (1, 384, 64)
    assert F.cosine_similarity(states(16000), states(32000)).median() > 0.999


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"encoder": "crnn", "front_end": ["plain", "whisper"]}, "would not read"),
        ({"front_end": ["plain", "dcase"]}, "would not read"),
        ({"front_end": "conv"}, "needs a front_end itself"),
        ({"encoder": "convv"}, "choose from .*conv"),
    ],
)
def test_a_part_that_would_do_nothing_is_refused(settings, message):
    with pytest.raises(UserError, match=message):
        small(**settings)


def test_padding_does_not_count_as_background():
    sound = torch.randn(1, 16000, generator=torch.manual_seed(0))
    whole, padded = (
        small(window_seconds=seconds, remove_background=True).features(
            F.pad(sound, (0, 16000 * (seconds - 1)))
        )["mels"]
        for seconds in (1, 4)
    )
    torch.testing.assert_close(padded[..., :24], whole[..., :24])


def test_pooling_is_linear_softmax_over_the_frames_that_are_no_padding():
    head, frames = FrameHead(System(width=8), 2).eval(), torch.randn(1, 6, 8)
    scores = (head.classify(frames)[:, :4] / 0.5).sigmoid()
    found = head(frames, torch.arange(6)[None] < 4, temperature=0.5)
    torch.testing.assert_close(found.pooled, scores.square().sum(1) / scores.sum(1))
    assert not found.scores[:, 4:].any()


@torch.no_grad()
def test_noised_boxes_do_not_leak_their_labels_to_the_tagging_query():
    network = small(decoder="diffsed_bb")
    memory, edges = torch.randn(1, 32, 16), torch.tensor([[[0.2, 0.4]]])
    first, second = (
        network.decoder(memory, EventTargets(edges, torch.tensor([[label]]), [1]), [3])
        for label in (0, 1)
    )
    assert not torch.equal(first.logits, second.logits)
    assert torch.equal(first.tag_logits, second.tag_logits)


@torch.no_grad()
def test_learned_queries_keep_the_noise_out_of_the_positions():
    decoder = small(decoder="diffsed", learned_queries=True).decoder
    memory, seen = torch.randn(2, 32, 16), []
    decoder.transformer.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    decoder.sample(memory, Decoding(sampling_steps=5, clean_estimate="table", decode_queries=40))
    rows = torch.cat([decoder.table, decoder.table[:10]]).expand(2, -1, -1)
    assert [int(queries.steps[0]) for queries in seen] == [999, 799, 599, 399, 199]
    for queries in seen:
        assert torch.equal(queries.positions, rows)
        assert torch.equal(*queries.vectors)
    # The noise is in the content, and falls from step to step.
    deviations = [(queries.vectors[0, :10] - queries.vectors[0, 30:]).std() for queries in seen]
    assert deviations[0] > 2 * deviations[-1] > 0


@torch.no_grad()
def test_the_latent_table_matters_only_below_pure_noise():
    network, memory = small(decoder="diffsed"), torch.randn(1, 32, 16)

    def spans():
        settings = Decoding(), Decoding(start_step=300)
        return [network.decoder.sample(memory, one)[0].spans for one in settings]

    before = spans()
    network.decoder.table += 1
    assert list(map(torch.equal, before, spans())) == [True, False]


@pytest.mark.parametrize("precision", ["auto", "float32"])
def test_sets_are_decoded_in_bfloat16_only_where_asked_and_possible(precision, monkeypatch):
    monkeypatch.setattr(sets, "LARGE_PARAMETERS", 0)
    network, decoding = small(width=256, context_layers=1), Decoding(decode_precision=precision)
    window = torch.randn(1, 40960).numpy(), VALID[:1].sum(1).numpy()
    plain = sets.predictor_of(network, decoding).backend(*window).frames
    error = abs(sets.for_sets(sets.predictor_of(network, decoding)).backend(*window).frames - plain)
    assert error.max() < 0.02
    assert error.any() == (precision == "auto" and torch.cpu._is_avx512_bf16_supported())
