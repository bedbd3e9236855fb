"""Our encoders against the packages that define them, on the same random weights."""

import functools
import http.server
import threading

import pytest
import torch
from safetensors.torch import save_file

from sed.config import System
from sed.errors import UserError
from sed.models import fast_path, pretrained
from sed.models.network import Network
from sed.models.pretrained import load_pretrained

PASST = System(
    sample_rate=32000, hop_seconds=0.01, frame_seconds=0.01, front_end="passt", encoder="passt"
)
WHISPER = System(front_end="whisper", window_seconds=30, hop_seconds=0.02)
pytestmark = pytest.mark.filterwarnings("ignore")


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
    network = Network(PASST, ["a"]).eval()
    load_pretrained(network, str(tmp_path / "passt.pt"))
    seen = {}
    peer.net.blocks[9].register_forward_hook(lambda _, __, out: seen.update(tap=out))
    peer.net.norm.register_forward_hook(lambda _, __, out: seen.update(last=out))

    theirs, ours = peer.mel(chirp(320_000)), network.front_end(chirp(320_000))
    peer.net(theirs[:, None])
    tokens, summary = network.encoder(ours)

    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
    torch.testing.assert_close(
        tokens.transpose(1, 2).flatten(1, 2), seen["tap"][:, 2:], atol=1e-4, rtol=1e-4
    )
    torch.testing.assert_close(summary, seen["last"][:, 2:].mean(1), atol=1e-4, rtol=0)

    short = ours[..., :100]
    with fast_path.use(False):
        plain = network.encoder(short, False).tokens
    network.encoder.blocks[10].register_forward_hook(lambda *_: pytest.fail("an unused block ran"))
    torch.testing.assert_close(network.encoder(short, False).tokens, plain, atol=1e-4, rtol=1e-4)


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
    front_end = (network := Network(WHISPER, ["a"])).front_end
    load_pretrained(network, str(path))
    sound = chirp(480_000)
    theirs = WhisperFeatureExtractor()(sound[0].numpy(), sampling_rate=16000, return_tensors="pt")
    states = peer(theirs.input_features, output_hidden_states=True).hidden_states

    torch.testing.assert_close(front_end.log_mels(sound), theirs.input_features, atol=1e-3, rtol=0)
    torch.testing.assert_close(
        front_end.states(theirs.input_features)[2], states[3], atol=1e-4, rtol=0
    )


def test_weights_come_from_an_address_and_a_failed_download_stops(whisper, tmp_path, monkeypatch):
    peer, path = whisper
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=path.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        network = Network(WHISPER, ["a"])
        load_pretrained(network, f"{address}/{path.name}")
        monkeypatch.setattr(pretrained, "PASST_ADDRESS", f"{address}/gone.pt")
        with pytest.raises(UserError, match=r"HTTP 404.*--pretrained FILE"):
            load_pretrained(Network(PASST, ["a"]), "public")
        server.shutdown()
    assert torch.equal(network.front_end.conv2.weight, peer.conv2.weight)


def test_a_checkpoint_that_lacks_a_tensor_is_refused(whisper, tmp_path):
    state = whisper[0].state_dict()
    del state["layers.3.fc2.bias"]
    torch.save(state, tmp_path / "partial.pt")
    with pytest.raises(UserError, match=r"layers\.3\.fc2\.bias"):
        load_pretrained(Network(WHISPER, ["a"]), str(tmp_path / "partial.pt"))
