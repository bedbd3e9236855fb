"""The general encoder against transformers' own forward pass, on small random models."""

import shutil

import pytest
import torch
import transformers as hf
from support import dump, export, tones, train, write_corpus

import sed
from sed.config import System
from sed.models.network import Network
from sed.models.weights import find_pretrained, load_pretrained

SIZE = {
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "intermediate_size": 16,
}
MODELS = {
    "wav2vec2": lambda: (
        hf.Wav2Vec2ForCTC(hf.Wav2Vec2Config(**SIZE, conv_dim=[4] * 7, vocab_size=4)),
        hf.Wav2Vec2FeatureExtractor(),
    ),
    "whisper": lambda: (
        hf.WhisperModel(
            hf.WhisperConfig(
                d_model=12, encoder_layers=1, decoder_layers=1, vocab_size=8, pad_token_id=0,
                encoder_ffn_dim=8, decoder_ffn_dim=8,
            )
        ),
        hf.WhisperFeatureExtractor(),
    ),
    "ast": lambda: (hf.ASTModel(hf.ASTConfig(**SIZE)), hf.ASTFeatureExtractor()),
}  # fmt: skip
pytestmark = pytest.mark.filterwarnings("ignore")


def saved(name, folder):
    torch.manual_seed(0)
    model, extractor = MODELS[name]()
    model.save_pretrained(folder)
    extractor.save_pretrained(folder)
    return model.eval(), extractor


@pytest.mark.parametrize(("name", "steps"), [("wav2vec2", 99), ("whisper", 100), ("ast", 20)])
@torch.no_grad()
def test_the_tokens_are_the_models_own_for_the_window(name, steps, tmp_path):
    model, extractor = saved(name, tmp_path)
    system = System.of({"encoder": "huggingface", "hub_model": str(tmp_path), "window_seconds": 2})
    network = Network(system, ["a"]).eval()
    load_pretrained(network, find_pretrained(system, "public"))
    samples = tones([(0.5, 1, "low")], 2, rate=16000)
    tokens = network.encoder.encode_audio(torch.from_numpy(samples)[None]).tokens

    inputs = next(iter(extractor(samples, sampling_rate=16000, return_tensors="pt").values()))
    states = (model.encoder if name == "whisper" else model.base_model)(inputs).last_hidden_state
    grid = (
        states[:, 2:].view(1, 12, 101, -1).transpose(1, 2) if name == "ast" else states[:, :, None]
    )
    assert tokens.shape[1] == steps
    torch.testing.assert_close(tokens, grid[:, :steps])


def test_the_exported_model_needs_the_hub_no_more(tmp_path):
    saved("wav2vec2", tmp_path / "hub")
    dump(root := write_corpus(tmp_path))
    train(root, tmp_path / "exp", encoder="huggingface", hub_model=tmp_path / "hub", max_steps=2)
    shutil.rmtree(tmp_path / "hub")
    scores = sed.load(export(root, tmp_path / "exp")).scores(tones([], 2), sample_rate=8000)
    assert scores["low"].between(0, 1, "neither").sum() == 25
