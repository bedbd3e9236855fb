"""Our encoders against the packages that define them, on the same random weights."""

import functools
import http.server
import threading
from dataclasses import replace

import pytest
import torch
from safetensors.torch import save_file

from sed.config import System
from sed.errors import UserError
from sed.models.encoders.passt import Passt
from sed.models.network import Network
from sed.models.weights import find_pretrained, load_pretrained

PASST = System.of({"encoder": "passt", "frame_seconds": 0.01})
WHISPER = System.of({"encoder": "whisper", "window_seconds": 30, "whisper_layers": [3, 4]})
pytestmark = pytest.mark.filterwarnings("ignore")


def loaded(system, source):
    network = Network(system, ["a"]).eval()
    load_pretrained(network, find_pretrained(system, str(source)))
    return network


def chirp(samples):
    times = torch.linspace(0, 1, samples)
    sound = torch.sin(40_000 * times**2) + 0.1 * torch.randn(
        samples, generator=torch.manual_seed(0)
    )
    return (sound / sound.abs().max())[None]


@torch.no_grad()
def test_passt_and_its_front_end_match_hear21passt(tmp_path):
    from hear21passt.base import get_basic_model

    torch.manual_seed(0)
    with pytest.MonkeyPatch.context() as patch:
        from hear21passt import base

        patch.setattr(
            base, "get_model_passt", functools.partial(base.get_model_passt, pretrained=False)
        )
        peer = get_basic_model(mode="logits").eval()
    for weight in peer.net.parameters():  # Biases start at zero, which would hide a mix-up.
        weight += 0.02 * torch.randn_like(weight)
    torch.save(peer.net.state_dict(), tmp_path / "passt.pt")
    network = loaded(PASST, tmp_path / "passt.pt")
    seen = {}
    peer.net.blocks[9].register_forward_hook(lambda _, __, out: seen.update(tap=out))
    peer.net.norm.register_forward_hook(lambda _, __, out: seen.update(last=out))

    theirs, ours = peer.mel(chirp(320_000)), network.features(chirp(320_000))["mels"]
    peer.net(theirs[:, None])
    tokens, summary = network.encoder({"mels": ours}, None)[:2]

    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    torch.testing.assert_close(
        tokens.transpose(1, 2).flatten(1, 2), seen["tap"][:, 2:], atol=1e-4, rtol=1e-4
    )
    torch.testing.assert_close(summary(), seen["last"][:, 2:].mean(1), atol=1e-4, rtol=0)

    network.encoder.blocks[10].register_forward_hook(lambda *_: pytest.fail("an unused block ran"))
    network.encoder({"mels": ours[..., :100]}, None)


@pytest.fixture(scope="module")
def whisper(tmp_path_factory):
    from transformers import WhisperConfig, WhisperModel

    torch.manual_seed(0)
    peer = WhisperModel(
        WhisperConfig(vocab_size=8, decoder_layers=0, pad_token_id=0)
    ).encoder.eval()
    path = tmp_path_factory.mktemp("whisper") / "model.safetensors"
    save_file({f"model.encoder.{k}": v for k, v in peer.state_dict().items()}, path)
    return peer, path


@torch.no_grad()
def test_whisper_matches_transformers(whisper):
    from transformers import WhisperFeatureExtractor

    peer, path = whisper
    encoder = loaded(WHISPER, path).encoder
    sound = chirp(480_000)
    theirs = WhisperFeatureExtractor()(sound[0].numpy(), sampling_rate=16000, return_tensors="pt")
    states = peer(theirs.input_features, output_hidden_states=True).hidden_states

    torch.testing.assert_close(
        encoder.features(sound)["mels"], theirs.input_features, atol=1e-3, rtol=0
    )
    torch.testing.assert_close(
        encoder({"mels": theirs.input_features}, None)[..., :384],
        torch.layer_norm(states[3], [384]),
        atol=1e-4,
        rtol=0,
    )


def test_weights_come_from_an_address_and_a_failed_download_stops(whisper, tmp_path, monkeypatch):
    peer, path = whisper
    monkeypatch.delenv("SED_OFFLINE", raising=False)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=path.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        network = loaded(WHISPER, f"{address}/{path.name}")
        monkeypatch.setattr(Passt, "published", replace(Passt.published, url=f"{address}/gone.pt"))
        with pytest.raises(UserError, match="HTTP 404"):
            find_pretrained(PASST, "public")
        server.shutdown()
    assert torch.equal(network.encoder.conv2.weight, peer.conv2.weight)


def test_a_checkpoint_that_lacks_a_tensor_is_refused(whisper, tmp_path):
    state = whisper[0].state_dict()
    del state["layers.3.fc2.bias"]
    torch.save(state, tmp_path / "partial.pt")
    with pytest.raises(UserError, match=r"layers\.3\.fc2\.bias"):
        loaded(WHISPER, tmp_path / "partial.pt")


def test_weights_for_an_encoder_that_takes_none_are_refused():
    with pytest.raises(UserError, match="conv takes no such weights"):
        find_pretrained(System.of({}), "/no/such/file.pt")
