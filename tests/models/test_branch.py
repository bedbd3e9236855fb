"""A CNN beside the encoder, attention pooling, LoRA and layer-wise rates."""

from copy import deepcopy

import pytest
import torch
from torch.nn import functional as F

from sed.config import Phase, System
from sed.errors import UserError
from sed.experiment.sets import extractor_of
from sed.models.attention import QueryPooling
from sed.models.lora import add_lora, merged
from sed.models.network import Network
from sed.training.task import Task

SMALL = {"window_seconds": 1.28, "width": 16, "feed_forward": 16, "conv_channels": 2}
BESIDE = SMALL | {"encoder": "yamnet", "yamnet_layers": [3], "branch": "conv", "context": "gru"}
VALID = torch.ones(2, 16, dtype=torch.bool)


def network_of(settings):
    torch.manual_seed(0)
    return Network(System.of(settings), "ab").eval()


@pytest.mark.parametrize("cached", [False, True])
@torch.no_grad()
def test_the_context_reads_one_linear_layer_over_both_encoders_frames(cached):
    network, audio = network_of(BESIDE | {"branch_gain": 0.5}), 0.1 * torch.randn(2, 20480)
    first, second = (
        network.on_frames(one.encode_audio(audio).tokens.mean(2), one)
        for one in (network.encoder, network.branch.encoder)
    )
    a, b = network.projection[-1], network.branch.project[-1]
    weight, bias = torch.cat([a.weight, b.weight / 2], 1), a.bias + b.bias / 2
    expected = network.context(F.linear(torch.cat([first, second], 2), weight, bias))
    if cached:
        network.cache_encoder()
    features = network.features(audio)
    assert features["mels"].shape[1:] == (network.mel_bands, 32 if cached else 128)
    torch.testing.assert_close(network(features, VALID).memory, expected, atol=2e-3, rtol=0)


def test_the_branchs_front_end_names_the_feature_cache_too():
    networks = [network_of(BESIDE | {"remove_background": one}) for one in (False, True)]
    for network in networks:
        network.cache_encoder()
    assert len({extractor_of(network).fingerprint for network in networks}) == 2


@pytest.mark.parametrize("pooling", ["mean", "attention"])
@torch.no_grad()
def test_a_branch_joins_a_grid_of_tokens(pooling):
    grid = {"encoder": "resnet50", "context": "transformer", "decoder": "diffsed"}
    network = network_of(SMALL | grid | {"branch": "pmam_cnn", "pooling": pooling})
    assert network(network.features(torch.randn(2, 20480)), VALID).frames.scores.shape == (2, 16, 2)


@torch.no_grad()
def test_attention_pooling_starts_as_the_mean():
    tokens = torch.randn(2, 5, 3, 12)
    expected = F.layer_norm(tokens, [12]).mean(2, keepdim=True)
    torch.testing.assert_close(QueryPooling(12, 6)(tokens), expected)


@torch.no_grad()
def test_merged_lora_gives_the_plain_network_the_same_outputs():
    plain = network_of(SMALL | {"encoder": "whisper", "whisper_layers": [1]})
    adapted, features = deepcopy(plain), plain.features(torch.randn(2, 20480))
    add_lora(adapted.encoder, 4)
    before = plain(features, VALID).memory
    torch.testing.assert_close(adapted(features, VALID).memory, before)
    for weight in filter(lambda weight: weight.requires_grad, adapted.encoder.parameters()):
        weight.normal_(0, 0.2)
    plain.load_state_dict(merged(adapted.state_dict()))
    after = plain(features, VALID).memory
    torch.testing.assert_close(after, adapted(features, VALID).memory, atol=1e-4, rtol=1e-4)
    assert not torch.allclose(after, before, atol=0.01)


@pytest.mark.parametrize("setting", [{"lora_rank": 4}, {"encoder_layer_scale": 0.5}])
def test_an_encoder_without_blocks_is_refused(setting):
    with pytest.raises(UserError, match=f"set {next(iter(setting))}"):
        Task(network_of(SMALL), Phase.of(SMALL | setting)).parameter_groups()
